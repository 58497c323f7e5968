#include "runtime/support/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "runtime/support/error.h"

namespace kiln::runtime {

SharedLibrary::SharedLibrary(std::span<const std::string> candidates, std::string_view advice) {
  std::string first_failure;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    name_ = candidate;
    if (handle_ != nullptr) return;
    const char* failure = dlerror();
    if (first_failure.empty() && failure != nullptr) first_failure = failure;
  }
  throw Error(KILN_UNAVAILABLE, fmt::format("{} ({})", advice, first_failure));
}

void* SharedLibrary::find(const char* name) const {
  void* symbol = dlsym(handle_, name);
  if (symbol == nullptr) {
    throw Error(KILN_UNAVAILABLE, fmt::format("{} is too old: it has no {}", name_, name));
  }
  return symbol;
}

bool SharedLibrary::is_loaded(const std::string& file) {
  void* const handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

void SharedLibrary::preload(const std::string& file) {
  dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

std::string SharedLibrary::file_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
}

}  // namespace kiln::runtime
