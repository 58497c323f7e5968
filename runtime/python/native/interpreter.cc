#include "runtime/python/native/interpreter.h"

#include <cxxabi.h>
#include <unistd.h>

#include <cstring>

namespace kiln::python {

void relock(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    // Python ends the thread by unwinding it, and our destructors must not run without the lock.
    while (true) pause();
  }
}

void reject_type(const char* name, PyObject* given, const char* wanted) {
  PyErr_Clear();
  const Reference type = own(PyObject_Type(given));
  const Reference type_name = own(PyObject_GetAttrString(type.get(), "__name__"));
  raise(PyExc_TypeError, "%s must be %s, not %U", name, wanted, type_name.get());
}

void raise_status(kiln_status status, const char* message) {
  // A message may quote a file's name or contents, which need not be UTF-8.
  const Reference text =
      own(PyUnicode_DecodeUTF8(message, static_cast<Py_ssize_t>(std::strlen(message)), "replace"));
  const Reference errors = own(PyImport_ImportModule("kiln._errors"));
  const Reference type = own(PyObject_CallMethod(errors.get(), "error_type", "i", status));
  PyErr_SetObject(type.get(), text.get());
  throw Raised();
}

}  // namespace kiln::python
