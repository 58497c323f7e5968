#include "runtime/python/native/pytorch.h"

#include <cstdint>

#include "runtime/python/native/fields.h"

namespace kiln::python {
namespace {

template <class... Values>
Reference call_helper(const char* function, const char* format, Values... values) {
  const Reference module = own(PyImport_ImportModule("kiln._pytorch"));
  return own(PyObject_CallMethod(module.get(), function, format, values...));
}

// The name is never released, as it outlives the interpreter.
class Attribute {
 public:
  explicit Attribute(const char* name) : name_(own(PyUnicode_InternFromString(name)).release()) {}

  Reference operator()(PyObject* object) const {
    return own(PyObject_CallMethodObjArgs(object, name_, nullptr));
  }

  bool is_true_of(PyObject* object) const {
    return own(PyObject_GetAttr(object, name_)).get() == Py_True;
  }

 private:
  PyObject* name_;
};

}  // namespace

bool is_pytorch_type(PyObject* type) { return PyObject_HasAttrString(type, "is_neg") != 0; }

bool has_own_dispatch(PyObject* type) {
  return call_helper("has_own_dispatch", "O", type).get() == Py_True;
}

bool is_just_memory(PyObject* tensor, const DLTensor& view) {
  static const Attribute is_neg("is_neg");
  static const Attribute storage_offset("storage_offset");
  static const Attribute untyped_storage("untyped_storage");
  static const Attribute nbytes("nbytes");

  std::int64_t elements = 1;
  for (int dim = 0; dim < view.ndim; ++dim) {
    if (view.shape[dim] == 0) return true;
    elements += (view.shape[dim] - 1) * view.strides[dim];
  }
  const std::int64_t size = view.dtype.bits / 8;
  const std::int64_t skipped = PyLong_AsLongLong(storage_offset(tensor).get()) * size;
  const std::uintptr_t base =
      reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset - skipped;
  return view.data != nullptr && base != 0 && is_neg(tensor).get() == Py_False &&
         skipped + elements * size <=
             PyLong_AsLongLong(nbytes(untyped_storage(tensor).get()).get());
}

Route route_of(PyObject* arguments, PyObject* tensor_names, PyObject* plain_types, bool records) {
  static const Attribute is_meta("is_meta");
  static const Attribute requires_grad("requires_grad");

  PyObject* const tensor_type = PyTuple_GetItem(plain_types, 0);
  if (tensor_type == nullptr) throw Raised();
  Route route = Route::kDirect;
  for_each_argument(arguments, [&](PyObject* name, PyObject* value) {
    auto* const type = reinterpret_cast<PyObject*>(Py_TYPE(value));
    if (PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(tensor_type)) == 0) {
      if (PySet_Contains(tensor_names, name) == 1) {
        raise(PyExc_TypeError, "%S must be a tensor, not %S", name,
              own(PyObject_GetAttrString(type, "__name__")).get());
      }
    } else if (PySequence_Contains(plain_types, type) != 1 || is_meta.is_true_of(value)) {
      route = Route::kDispatched;
    } else if (route == Route::kDirect && records && requires_grad.is_true_of(value)) {
      route = Route::kRecorded;
    }
  });
  return route;
}

Reference materialise(const char* name, PyObject* tensor, bool written) {
  return call_helper("materialise", "sOO", name, tensor, written ? Py_True : Py_False);
}

void note_write(PyObject* tensor) { call_helper("note_write", "O", tensor); }

}  // namespace kiln::python
