#include "runtime/api/boundary.h"

#include <new>
#include <span>
#include <stdexcept>
#include <string>

namespace kiln::runtime {
namespace {

constexpr std::size_t kLargestStruct = 4096;

thread_local std::string last_error;

kiln_status record(kiln_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error.clear();
  }
  return status;
}

}  // namespace

kiln_status record_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(error.status(), error.what());
  } catch (const std::invalid_argument& error) {
    return record(KILN_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return record(KILN_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return record(KILN_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(KILN_INTERNAL_ERROR, "an unknown exception");
  }
}

void check_struct_size(const char* name, std::size_t size) {
  if (size <= sizeof(std::size_t) || size > kLargestStruct || size % alignof(std::size_t) != 0) {
    reject("{}->struct_size is {}, but must be the struct's sizeof", name, size);
  }
}

void check_unknown_fields(const char* name, const void* given, std::size_t known,
                          std::size_t size) {
  const auto unknown =
      std::span(static_cast<const char*>(given), size).subspan(std::min(known, size));
  if (std::ranges::any_of(unknown, [](char byte) { return byte != 0; })) {
    reject("{} sets a field that Kiln {} does not have; it needs a later version", name,
           kiln_version());
  }
}

}  // namespace kiln::runtime

const char* kiln_last_error() { return kiln::runtime::last_error.c_str(); }
