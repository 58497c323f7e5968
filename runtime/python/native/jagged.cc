// Reads the types of kiln/jagged_arguments.h.
#include "runtime/python/native/fields.h"

namespace kiln::python {

// An array, or the tuple (values, offsets, lengths, ragged_dim).
void read(Reader& reader, PyObject* value, kiln_jagged_tensor& field) {
  if (PyTuple_Check(value) == 0) return read(reader, value, field.values);
  if (PyTuple_Size(value) != 4)
    reject_type(reader.name, value, "an array, or (values, offsets, lengths, ragged_dim)");
  read(reader, PyTuple_GetItem(value, 0), field.values);
  const bool written = std::exchange(reader.written, false);
  for (const auto& [place, part] : {std::pair(1, &field.offsets), std::pair(2, &field.lengths)}) {
    PyObject* const item = PyTuple_GetItem(value, place);
    if (item != Py_None) read(reader, item, *part);
  }
  reader.written = written;
  read(reader, PyTuple_GetItem(value, 3), field.ragged_dim);
}

void read(Reader& reader, PyObject* value, kiln_number& field) {
  PyIndex_Check(value) != 0 ? read(reader, value, field.integer) : read(reader, value, field.real);
}

void read(Reader& reader, PyObject* value, kiln_dims& field) {
  if (PyTuple_Check(value) == 0) reject_type(reader.name, value, "a tuple of integers");
  const Py_ssize_t count = PyTuple_Size(value);
  auto* const items = reader.make<std::int64_t>(count);
  for (Py_ssize_t i = 0; i < count; ++i) read(reader, PyTuple_GetItem(value, i), items[i]);
  field = {items, static_cast<std::size_t>(count)};
}

// A dictionary by name.
void read(Reader& reader, PyObject* value, kiln_operands& field) {
  if (PyDict_Check(value) == 0) reject_type(reader.name, value, "a dict");
  auto* const items = reader.make<kiln_operand>(PyDict_Size(value));
  field.items = items;
  for_each_argument(value, [&](PyObject* name, PyObject* given) {
    kiln_operand& operand = items[field.count++];
    read(reader, name, operand.name);
    reader.name = operand.name;
    const bool is_tensor = PyTuple_Check(given) != 0 || is_array(given);
    is_tensor ? read(reader, given, operand.tensor) : read(reader, given, operand.number);
  });
}

}  // namespace kiln::python
