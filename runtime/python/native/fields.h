// A C struct as a table of named fields, from which a dictionary can fill it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "runtime/python/native/reader.h"

namespace kiln::python {

enum class Use : std::uint8_t {
  kInput,
  kOutput,
  kSaved,  // Written by a forward call, and read by the backward one.
};

struct Field {
  const char* name;
  Use use;
  void (*read)(Reader& reader, PyObject* value, void* structure);
};

// NOLINTBEGIN(bugprone-macro-parentheses): a type cannot have them.
#define KILN_FIELD(Struct, member, use)                                       \
  Field {                                                                     \
    #member, Use::use, [](Reader& reader, PyObject* value, void* structure) { \
      read(reader, value, static_cast<Struct*>(structure)->member);           \
    }                                                                         \
  }
// NOLINTEND(bugprone-macro-parentheses)

// Its Python object is never released, as a static table outlives the interpreter.
class Fields {
 public:
  Fields(std::initializer_list<Field> fields);

  std::span<const Field> all() const { return fields_; }

  // Sets the field called `key`, if there is one.
  bool fill(Reader& reader, PyObject* key, PyObject* value, void* structure,
            bool backward = false) const;

 private:
  std::vector<Field> fields_;
  PyObject* positions_;  // By name.
};

[[noreturn]] inline void reject_argument(const char* function, PyObject* key) {
  raise(PyExc_TypeError, "%s has no argument %R", function, key);
}

// Calls `take(key, value)` for each item of a dictionary that is not None.
template <class Take>
void for_each_argument(PyObject* arguments, Take take) {
  if (PyDict_Check(arguments) == 0) reject_type("arguments", arguments, "a dict");
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(arguments, &position, &key, &value) != 0;) {
    if (value != Py_None) take(key, value);
  }
}

// A struct of the C API, with its size and the fields that `arguments` names.
template <class Struct>
Struct read_struct(Reader& reader, const char* function, const Fields& fields,
                   PyObject* arguments) {
  Struct result{};
  result.struct_size = sizeof result;
  for_each_argument(arguments, [&](PyObject* key, PyObject* value) {
    if (!fields.fill(reader, key, value, &result)) reject_argument(function, key);
  });
  return result;
}

}  // namespace kiln::python
