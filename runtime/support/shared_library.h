#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kiln::runtime {

// A library opened at run time. It stays loaded, as drivers and compilers do not survive unloading.
class SharedLibrary {
 public:
  // Opens the first of `candidates` that loads. Throws KILN_UNAVAILABLE with `advice` if none does.
  SharedLibrary(std::span<const std::string> candidates, std::string_view advice);

  // Throws KILN_UNAVAILABLE if the symbol is missing.
  template <class Function>
  void bind(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(find(name));
  }

  static bool is_loaded(const std::string& file);

  // Loads `file` if it can, for another library to find by name.
  static void preload(const std::string& file);

  // The file that holds `address`, or nothing.
  static std::string file_of(const void* address);

 private:
  void* find(const char* name) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace kiln::runtime
