#include "runtime/python/native/fields.h"

namespace kiln::python {

Fields::Fields(std::initializer_list<Field> fields)
    : fields_(fields), positions_(own(PyDict_New()).release()) {
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (PyDict_SetItemString(positions_, fields_[i].name, own(PyLong_FromSize_t(i)).get()) != 0)
      throw Raised();
  }
}

bool Fields::fill(Reader& reader, PyObject* key, PyObject* value, void* structure,
                  bool backward) const {
  PyObject* const position = PyDict_GetItem(positions_, key);
  if (position == nullptr) return false;
  const Field& field = fields_[PyLong_AsSize_t(position)];
  reader.name = field.name;
  reader.written = field.use == Use::kOutput || (field.use == Use::kSaved && !backward);
  field.read(reader, value, structure);
  return true;
}

}  // namespace kiln::python
