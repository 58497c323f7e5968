#include "runtime/python/native/arrays.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <unordered_map>

#include "runtime/python/native/pytorch.h"

namespace kiln::python {
namespace {

// How DLPack names the default stream, since it gives 0 no meaning.
constexpr std::uintptr_t kLegacyStream = 1;

const Exchange* find_exchange(PyObject* type) {
  const Reference capsule(PyObject_GetAttrString(type, "__dlpack_c_exchange_api__"));
  const auto* exchange = static_cast<const Exchange*>(
      capsule ? PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api") : nullptr);
  PyErr_Clear();
  while (exchange != nullptr && exchange->version.major != kDlpackMajor) exchange = exchange->older;
  return exchange != nullptr && exchange->view != nullptr ? exchange : nullptr;
}

struct Library {
  const Exchange* exchange = nullptr;  // Null if it has no table.
  bool is_pytorch = false;
  bool has_own_dispatch = false;
};

// The interpreter's lock guards the cache.
const Library& library_of(PyObject* array) {
  static std::unordered_map<PyObject*, Library> by_type;
  auto* const type = reinterpret_cast<PyObject*>(Py_TYPE(array));
  if (const auto known = by_type.find(type); known != by_type.end()) return known->second;
  Library library = {find_exchange(type)};
  library.is_pytorch = library.exchange != nullptr && is_pytorch_type(type);
  library.has_own_dispatch = library.is_pytorch && has_own_dispatch(type);
  // The reference keeps another type from taking its address.
  return by_type[Py_NewRef(type)] = library;
}

DLTensor view_through_table(const Exchange& exchange, PyObject* array) {
  DLTensor tensor{};
  if (exchange.view(array, &tensor) != 0) throw Raised();
  return tensor;
}

bool is_on_gpu(int device_type) { return device_type == kDLCUDA || device_type == kDLCUDAManaged; }

}  // namespace

bool is_array(PyObject* object) {
  return library_of(object).exchange != nullptr ||
         PyObject_HasAttrString(object, "__dlpack__") != 0;
}

DLTensor Arrays::view(const char* name, PyObject* array, bool written) {
  const auto& [exchange, is_pytorch, is_wrapper] = library_of(array);
  if (is_wrapper) materialise(name, array, written);  // It refuses, and says why.
  DLTensor tensor = exchange != nullptr ? view_through_table(*exchange, array)
                                        : view_through_capsule(name, array, written);
  if (is_pytorch && !(written && outputs_are_new_)) {
    if (written) overwritten_.push_back(array);
    if (!is_plain(array, tensor))
      tensor = view_through_table(*exchange,
                                  kept_.emplace_back(materialise(name, array, written)).get());
  }
  const bool is_first = !device_;
  if (is_first) device_ = tensor.device;
  if (exchange != nullptr && exchange != home_) find_stream(*exchange, tensor.device, is_first);
  return tensor;
}

// The check makes four calls into PyTorch, and a call names its offsets once for each jagged
// tensor.
bool Arrays::is_plain(PyObject* tensor, const DLTensor& view) {
  if (std::ranges::count(plain_, tensor) != 0) return true;
  if (!is_just_memory(tensor, view)) return false;
  plain_[plain_count_++ % plain_.size()] = tensor;
  return true;
}

// Unlike __dlpack__, the table orders nothing. It only says which stream the library is using.
void Arrays::find_stream(const Exchange& exchange, DLDevice device, bool is_first) {
  void* current = nullptr;
  if (is_on_gpu(device.device_type) &&
      exchange.current_stream(device.device_type, device.device_id, &current) != 0) {
    throw Raised();
  }
  if (is_first && !stream_) {
    // Only on the library's own stream is its allocator's order the call's.
    home_ = &exchange;
    stream_ = current;
  }
  // The call refuses an array on another device.
  const bool is_beside = is_on_gpu(device.device_type) && is_on_gpu(device_->device_type) &&
                         device.device_id == device_->device_id;
  if (is_beside && current != stream() && std::ranges::count(other_streams_, current) == 0)
    other_streams_.push_back(current);
}

void Arrays::note_writes() const {
  for (PyObject* const tensor : overwritten_) note_write(tensor);
}

DLTensor Arrays::view_through_capsule(const char* name, PyObject* array, bool written) {
  if (!is_array(array)) reject_type(name, array, "an array that supports DLPack");
  // The capsule is never consumed, so it releases the array itself.
  PyObject* const capsule = kept_.emplace_back(export_capsule(array)).get();
  if (PyCapsule_IsValid(capsule, "dltensor") != 0)
    return static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"))->dl_tensor;
  const auto* const exported =
      static_cast<VersionedTensor*>(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
  if (exported == nullptr) throw Raised();
  if (exported->version.major != kDlpackMajor)
    raise(PyExc_BufferError, "%s has DLPack version %u, not 1", name, exported->version.major);
  if (written && (exported->flags & VersionedTensor::kReadOnly) != 0) {
    raise_status(KILN_INVALID_ARGUMENT,
                 (std::string(name) + " is read-only, but is an output").c_str());
  }
  return exported->tensor;
}

// Its library makes the call's stream wait until the array is ready.
Reference Arrays::export_capsule(PyObject* array) const {
  const Reference device = own(PyObject_CallMethod(array, "__dlpack_device__", nullptr));
  int type = 0;
  int ordinal = 0;
  if (PyArg_ParseTuple(device.get(), "ii", &type, &ordinal) == 0) throw Raised();
  const auto address = reinterpret_cast<std::uintptr_t>(stream());
  const Reference consumer =
      is_on_gpu(type) ? own(PyLong_FromSize_t(address != 0 ? address : kLegacyStream)) : none();

  const Reference method = own(PyObject_GetAttrString(array, "__dlpack__"));
  const auto call = [&](const Reference& keywords) {
    return PyObject_Call(method.get(), own(PyTuple_New(0)).get(), keywords.get());
  };
  PyObject* const capsule = call(own(Py_BuildValue(
      "{sOs(Ii)sO}", "stream", consumer.get(), "max_version", kDlpackMajor, 0, "copy", Py_False)));
  if (capsule != nullptr || PyErr_ExceptionMatches(PyExc_TypeError) == 0) return own(capsule);
  // A library from before DLPack 1.0 knows only the stream.
  PyErr_Clear();
  return own(call(own(Py_BuildValue("{sO}", "stream", consumer.get()))));
}

void* Arrays::allocate(std::size_t bytes) {
  auto extent = static_cast<std::int64_t>(bytes);
  DLTensor like{nullptr, device(), 1, {kDLUInt, 8, 1}, &extent, nullptr, 0};
  const auto complain = [](void* text, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  std::string complaint;
  VersionedTensor* result = nullptr;
  if (home_->allocate(&like, &result, &complaint, complain) != 0)
    raise_status(KILN_OUT_OF_MEMORY, complaint.substr(0, complaint.find('\n')).c_str());
  scratch_.reset(result);
  return static_cast<char*>(result->tensor.data) + result->tensor.byte_offset;
}

}  // namespace kiln::python
