#include "runtime/python/native/calls.h"

#include <algorithm>
#include <bit>
#include <string>
#include <string_view>

#include "kiln/custom.h"

namespace kiln::python {
namespace {

const std::vector<Function>& all_functions() {
  static const std::vector<Function> functions = [] {
    using Args = kiln_custom_args;
    std::vector<Function> all = declared_functions();
    all.emplace_back("custom",
                     Fields{KILN_FIELD(Args, op, kInput), KILN_FIELD(Args, inputs, kInput),
                            KILN_FIELD(Args, outputs, kOutput)},
                     kiln_custom);
    return all;
  }();
  return functions;
}

const Function& find_function(Reader& reader, PyObject* name) {
  const char* text = nullptr;
  reader.name = "function";
  read(reader, name, text);
  return function_named(text);
}

// The bytes of an array that is given as a workspace.
std::size_t size_of(const DLTensor& workspace) {
  if (workspace.ndim != 1 ||
      (workspace.strides != nullptr && workspace.shape[0] > 1 && workspace.strides[0] != 1)) {
    raise_status(KILN_INVALID_ARGUMENT, "workspace must have one dimension, with stride 1");
  }
  return static_cast<std::size_t>(workspace.shape[0]) * (workspace.dtype.bits / 8);
}

// A call whose arguments have been read.
struct Call {
  Call(PyObject* name, PyObject* arguments, bool outputs_are_new = false)
      : function(find_function(reader, name)),
        args(function.make_arguments(reader)),
        options(reader, arguments) {
    reader.arrays.set_outputs_are_new(outputs_are_new);
    // The options come second, so that it is one of the operator's arrays that sets the device.
    std::pmr::vector<std::pair<PyObject*, PyObject*>> others(&reader.memory);
    for_each_argument(arguments, [&](PyObject* key, PyObject* value) {
      if (!function.fields.fill(reader, key, value, args, function.backward))
        others.emplace_back(key, value);
    });
    for (const auto& [key, value] : others) {
      if (!options.take(key, value)) reject_argument(function.name, key);
    }
  }

  Reader reader;
  const Function& function;
  void* const args;
  CallOptions options;
};

}  // namespace

const Function& function_named(const char* name) {
  for (const Function& function : all_functions()) {
    if (std::string_view(function.name) == name) return function;
  }
  raise_status(KILN_INVALID_ARGUMENT, ("there is no function " + std::string(name)).c_str());
}

CallOptions::CallOptions(Reader& reader, PyObject* arguments) : reader_(reader) {
  static PyObject* const key = own(PyUnicode_InternFromString("stream")).release();
  PyObject* const stream = PyDict_GetItem(arguments, key);
  if (stream == nullptr || stream == Py_None) return;
  std::uintptr_t address = 0;
  reader.name = "stream";
  read(reader, stream, address);
  reader.arrays.set_stream(std::bit_cast<void*>(address));
}

bool CallOptions::take(PyObject* key, PyObject* value) {
  static const Fields fields = {KILN_FIELD(Given, workspace, kOutput),
                                KILN_FIELD(Given, workspace_bytes, kInput),
                                KILN_FIELD(Given, status, kOutput)};
  return fields.fill(reader_, key, value, &given_) ||
         (PyUnicode_Check(key) != 0 && PyUnicode_CompareWithASCIIString(key, "stream") == 0);
}

bool CallOptions::wants_workspace() const {
  return given_.workspace == nullptr && reader_.arrays.can_allocate();
}

void CallOptions::allocate_workspace(WorkspaceBytes bytes) {
  allocated_bytes_ = bytes.preferred;
  if (given_.workspace_bytes != nullptr)
    allocated_bytes_ = std::min(allocated_bytes_, *given_.workspace_bytes);
  if (allocated_bytes_ != 0) allocated_ = reader_.arrays.allocate(allocated_bytes_);
}

kiln_call CallOptions::get() const {
  kiln_call call{sizeof call, reader_.arrays.stream(), allocated_, allocated_bytes_, given_.status};
  if (const DLTensor* const workspace = given_.workspace) {
    const DLDevice device = reader_.arrays.device();
    if (workspace->device.device_type != device.device_type ||
        workspace->device.device_id != device.device_id) {
      raise_status(KILN_INVALID_ARGUMENT, "workspace must be on the device of the other arrays");
    }
    call.workspace = static_cast<char*>(workspace->data) + workspace->byte_offset;
    call.workspace_bytes = size_of(*workspace);
  }
  if (given_.workspace_bytes != nullptr) {
    // To the C API, 0 would mean no limit.
    const std::size_t limit = std::max<std::size_t>(*given_.workspace_bytes, 1);
    call.workspace_bytes =
        call.workspace != nullptr ? std::min(call.workspace_bytes, limit) : limit;
  }
  return call;
}

void call(kiln_runtime* runtime, PyObject* name, PyObject* arguments, CallMode mode) {
  Call given(name, arguments, mode.outputs_are_new);
  const Arrays& arrays = given.reader.arrays;
  if (mode.raises_faults) {
    const kiln_call place = {sizeof place, arrays.stream(), nullptr, 0, nullptr};
    // The call itself reports any other failure, and names the argument.
    if (kiln_poll_faults(runtime, arrays.device(), &place, nullptr) == KILN_BAD_DATA)
      check(KILN_BAD_DATA);
  }
  if (given.options.wants_workspace())
    given.options.allocate_workspace(given.function.workspace_bytes(runtime, given.args));
  const kiln_call options = given.options.get();
  std::pmr::vector<void*> forked_from(&given.reader.memory);
  for (void* const other : arrays.other_streams()) {
    bool waited = false;
    check(kiln_stream_wait(runtime, arrays.device(), options.stream, other, &waited));
    if (waited) forked_from.push_back(other);
  }
  call_unlocked(std::cref(given.function.enqueue), runtime, given.args, &options);
  // A library reuses an array's memory, and reads its values, in the order of its own stream.
  for (void* const other : forked_from)
    check(kiln_stream_wait(runtime, arrays.device(), other, options.stream, nullptr));
  arrays.note_writes();
}

WorkspaceBytes workspace_bytes(kiln_runtime* runtime, PyObject* name, PyObject* arguments) {
  const Call given(name, arguments);
  return given.function.workspace_bytes(runtime, given.args);
}

Reference list_functions() {
  Reference functions = own(PyDict_New());
  for (const Function& function : all_functions()) {
    const Reference names = own(PyList_New(0));
    for (const Field& field : function.fields.all()) {
      if (PyList_Append(names.get(), own(PyUnicode_FromString(field.name)).get()) != 0)
        throw Raised();
    }
    if (PyDict_SetItemString(functions.get(), function.name, names.get()) != 0) throw Raised();
  }
  return functions;
}

}  // namespace kiln::python
