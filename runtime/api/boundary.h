// What every function of the C API does on the way in and out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "kiln/runtime.h"
#include "runtime/core/runtime.h"
#include "runtime/ops/catalog.h"
#include "runtime/support/reject.h"

struct kiln_runtime : kiln::runtime::Runtime {
  using Runtime::Runtime;

  kiln::runtime::Catalog catalog{options()};
};

namespace kiln::runtime {

// Keeps the message of the exception being handled for kiln_last_error, and returns its status.
kiln_status record_exception() noexcept;

template <class Work>
kiln_status guarded(Work&& work) noexcept {
  try {
    work();
    return KILN_OK;
  } catch (...) {
    return record_exception();
  }
}

template <class T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) reject("{} must not be null", name);
  return *pointer;
}

// Refuses a struct_size that no version of a struct can have.
void check_struct_size(const char* name, std::size_t size);

// Refuses a struct from a later header that sets a field past those that this library knows.
void check_unknown_fields(const char* name, const void* given, std::size_t known, std::size_t size);

// The caller's struct at this library's size: fields it lacks, or all if it is null, are zero.
template <class Struct>
Struct read_struct(const char* name, const Struct* given) {
  if (given != nullptr && given->struct_size == sizeof(Struct)) return *given;
  Struct result{};
  if (given == nullptr) return result;
  check_struct_size(name, given->struct_size);
  check_unknown_fields(name, given, sizeof(Struct), given->struct_size);
  std::memcpy(&result, given, std::min(given->struct_size, sizeof(Struct)));
  return result;
}

// Fills in as many fields as the caller's struct has. Those that this library lacks become zero.
template <class Struct>
void write_struct(const char* name, Struct value, Struct* destination) {
  value.struct_size = required(name, destination).struct_size;
  check_struct_size(name, value.struct_size);
  std::memset(destination, 0, value.struct_size);
  std::memcpy(destination, &value, std::min(value.struct_size, sizeof(Struct)));
}

// The whole of the C function of the operator `name`.
template <class Work>
kiln_status serve(const char* name, const Work& work) {
  return guarded([&] { on_behalf_of(name, work); });
}

}  // namespace kiln::runtime
