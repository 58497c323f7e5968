#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <type_traits>
#include <utility>

#include "kiln/jagged_arguments.h"
#include "runtime/python/native/arrays.h"
#include "runtime/python/native/interpreter.h"

namespace kiln::python {

// Turns Python values into the fields of one call's C structs, and keeps what those point to.
struct Reader {
  // A zeroed T that lives as long as the reader.
  template <class T>
  T* make(std::size_t count = 1) {
    static_assert(std::is_trivially_destructible_v<T>);
    T* const items = std::pmr::polymorphic_allocator<T>(&memory).allocate(count);
    std::uninitialized_value_construct_n(items, count);
    return items;
  }

  const char* name = "";  // Of the field being read.
  bool written = false;   // Whether the call writes to it.
  Arrays arrays;

  std::array<std::byte, 2048> room;  // Enough for most calls to stay off the heap.
  std::pmr::monotonic_buffer_resource memory{room.data(), room.size()};
};

// There is one overload for each type that a field can have. None never reaches them.
void read(Reader& reader, PyObject* value, bool& field);
void read(Reader& reader, PyObject* value, float& field);
void read(Reader& reader, PyObject* value, double& field);
void read(Reader& reader, PyObject* value, const char*& field);
void read(Reader& reader, PyObject* value, const char* const*& field);  // It ends with null.
void read(Reader& reader, PyObject* value, DLDataType& field);
void read(Reader& reader, PyObject* value, DLTensor& field);
void read(Reader& reader, PyObject* value, kiln_scalar& field);
void read(Reader& reader, PyObject* value, kiln_jagged_tensor& field);
void read(Reader& reader, PyObject* value, kiln_number& field);
void read(Reader& reader, PyObject* value, kiln_dims& field);
void read(Reader& reader, PyObject* value, kiln_operands& field);

std::int64_t read_integer(Reader& reader, PyObject* value);

template <std::integral Integer>
void read(Reader& reader, PyObject* value, Integer& field) {
  const std::int64_t number = read_integer(reader, value);
  if (!std::in_range<Integer>(number))
    raise(PyExc_ValueError, "%s is %R, which is out of range", reader.name, value);
  field = static_cast<Integer>(number);
}

// The position of a string in `choices`, which are an enumeration's names in order.
std::size_t read_choice(Reader& reader, PyObject* value, std::span<const char* const> choices);

template <class T>
void read(Reader& reader, PyObject* value, const T*& field) {
  T* const target = reader.make<T>();
  read(reader, value, *target);
  field = target;
}

}  // namespace kiln::python
