#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/support/files.h"

namespace kiln::test {

// A directory for one test, with the kiln command at hand.
class Scratch {
 public:
  struct Outcome {
    int status;
    std::string out;
    std::string errors;
  };

  // A name may also be an absolute path.
  std::filesystem::path path(const std::filesystem::path& name) const {
    return folder_.path() / name;
  }
  std::string read(const std::filesystem::path& name) const;
  void write(const std::filesystem::path& name, std::string_view text) const;

  static std::filesystem::path program();

  // Runs it here, with "cache" as its cache. Both strings are words for the shell.
  Outcome kiln(const std::string& arguments, const std::string& environment = "") const;

 private:
  runtime::TemporaryDirectory folder_;
};

}  // namespace kiln::test
