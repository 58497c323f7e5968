#include "runtime/python/native/reader.h"

#include <cstring>
#include <string>
#include <string_view>

namespace kiln::python {
namespace {

// Such a tensor would convert to a number, and silently never learn.
bool requires_grad(PyObject* value) {
  return PyFloat_Check(value) == 0 && PyLong_Check(value) == 0 &&
         PyObject_HasAttrString(value, "requires_grad") != 0 &&
         own(PyObject_GetAttrString(value, "requires_grad")).get() == Py_True;
}

}  // namespace

void read(Reader& /*reader*/, PyObject* value, bool& field) {
  const int truth = PyObject_IsTrue(value);
  if (truth < 0) throw Raised();
  field = truth != 0;
}

void read(Reader& reader, PyObject* value, double& field) {
  if (requires_grad(value))
    raise(PyExc_TypeError, "%s must be a number, as it gets no gradient", reader.name);
  field = PyFloat_AsDouble(value);
  if (PyErr_Occurred() != nullptr) reject_type(reader.name, value, "a number");
}

void read(Reader& reader, PyObject* value, float& field) {
  double number = 0;
  read(reader, value, number);
  field = static_cast<float>(number);
}

std::int64_t read_integer(Reader& reader, PyObject* value) {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (PyErr_Occurred() != nullptr) reject_type(reader.name, value, "an integer");
  if (overflow != 0) raise(PyExc_ValueError, "%s is %R, which is out of range", reader.name, value);
  return number;
}

// The text belongs to `value`.
void read(Reader& reader, PyObject* value, const char*& field) {
  Py_ssize_t size = 0;
  if (PyUnicode_Check(value) != 0) {
    field = PyUnicode_AsUTF8AndSize(value, &size);
  } else if (PyBytes_Check(value) != 0) {
    field = PyBytes_AsString(value);
    size = PyBytes_Size(value);
  } else {
    reject_type(reader.name, value, "a string");
  }
  if (field == nullptr) throw Raised();
  if (std::cmp_not_equal(std::strlen(field), size))
    raise(PyExc_ValueError, "%s must not contain a null character", reader.name);
}

void read(Reader& reader, PyObject* value, const char* const*& field) {
  if (PyTuple_Check(value) == 0) reject_type(reader.name, value, "a tuple of strings");
  const Py_ssize_t count = PyTuple_Size(value);
  auto* const texts = reader.make<const char*>(count + 1);
  for (Py_ssize_t i = 0; i < count; ++i) read(reader, PyTuple_GetItem(value, i), texts[i]);
  field = texts;
}

std::size_t read_choice(Reader& reader, PyObject* value, std::span<const char* const> choices) {
  const char* text = nullptr;
  read(reader, value, text);
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (std::strcmp(choices[i], text) == 0) return i;
  }
  std::string message = std::string(reader.name) + " is '" + text + "', but must be";
  for (std::size_t i = 0; i < choices.size(); ++i)
    message.append(i == 0                   ? " '"
                   : i + 1 < choices.size() ? ", '"
                                            : " or '")
        .append(choices[i]) += "'";
  raise_status(KILN_INVALID_ARGUMENT, message.c_str());
}

void read(Reader& reader, PyObject* value, DLDataType& field) {
  constexpr std::array kNames = {"float32", "float16", "bfloat16", "int64", "int32"};
  constexpr auto kTypes = std::to_array<DLDataType>(
      {{kDLFloat, 32, 1}, {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}, {kDLInt, 64, 1}, {kDLInt, 32, 1}});
  field = kTypes[read_choice(reader, value, kNames)];
}

void read(Reader& reader, PyObject* value, DLTensor& field) {
  field = reader.arrays.view(reader.name, value, reader.written);
}

void read(Reader& reader, PyObject* value, kiln_scalar& field) {
  is_array(value) ? read(reader, value, field.tensor) : read(reader, value, field.value);
}

}  // namespace kiln::python
