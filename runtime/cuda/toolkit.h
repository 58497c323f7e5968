// Where to look for a library of the CUDA toolkit.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::runtime {

inline constexpr std::array kCudaMajors = {13, 12};

struct ToolkitFile {
  std::string file;
  int major;
  bool was_loaded;
};

// For a name such as "nvrtc". The user's choice comes first, and then a copy that is in the
// process, such as PyTorch's.
std::vector<ToolkitFile> list_toolkit_files(std::string_view name);

}  // namespace kiln::runtime
