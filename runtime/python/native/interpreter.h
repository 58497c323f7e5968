// CPython's limited API, with references and errors as C++ sees them.
#pragma once

#include <Python.h>

#include <exception>
#include <memory>

#include "kiln/runtime.h"

namespace kiln::python {

// A Python exception is already set.
class Raised : public std::exception {};

// Takes the format of PyErr_Format.
template <class... Values>
[[noreturn]] void raise(PyObject* type, const char* format, Values... values) {
  PyErr_Format(type, format, values...);
  throw Raised();
}

struct Release {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

// Takes the result of a function that returns a new reference, or null with an exception.
inline Reference own(PyObject* result) {
  if (result == nullptr) throw Raised();
  return Reference(result);
}

inline Reference none() { return own(Py_NewRef(Py_None)); }

// Raises a TypeError: `name` must be `wanted`, which `given` is not.
[[noreturn]] void reject_type(const char* name, PyObject* given, const char* wanted);

// Raises the kiln.Error for `status`.
[[noreturn]] void raise_status(kiln_status status, const char* message);

inline void check(kiln_status status) {
  if (status != KILN_OK) raise_status(status, kiln_last_error());
}

// Takes the interpreter's lock back. It never returns to a daemon thread once Python is exiting.
void relock(PyThreadState* state);

// Lets other Python threads run during a call that may compile, or wait for a device.
template <class Function, class... Values>
void call_unlocked(Function function, Values... values) {
  PyThreadState* const state = PyEval_SaveThread();
  const kiln_status status = function(values...);
  relock(state);
  check(status);
}

}  // namespace kiln::python
