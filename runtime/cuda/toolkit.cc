#include "runtime/cuda/toolkit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "runtime/support/shared_library.h"

namespace kiln::runtime {

std::vector<ToolkitFile> list_toolkit_files(std::string_view name) {
  std::vector<ToolkitFile> files;
  const auto add = [&](const std::string& folder) {
    for (const int major : kCudaMajors) {
      const std::string file = fmt::format("{}lib{}.so.{}", folder, name, major);
      files.push_back({file, major, SharedLibrary::is_loaded(file)});
    }
  };
  if (const char* home = std::getenv("CUDA_HOME"); home != nullptr && *home != '\0') {
    for (const char* folder : {"lib64/", "lib/"}) add(std::filesystem::absolute(home) / folder);
  }
  const auto named = std::ssize(files);
  add("");
  add("/usr/local/cuda/lib64/");
  std::ranges::stable_partition(files.begin() + named, files.end(), &ToolkitFile::was_loaded);
  return files;
}

}  // namespace kiln::runtime
