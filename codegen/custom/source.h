// The source that is compiled for a user's kernel.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include "codegen/custom/declaration.h"

namespace kiln::codegen::custom {

inline constexpr std::size_t kMaxFiles = 256;
inline constexpr std::size_t kMaxSourceBytes = std::size_t{16} << 20;

using Dimensions = std::array<int, 3>;

// The text of a file, by its path from the operator's folder, if there is such a file.
using FileReader = std::function<std::optional<std::string>(const std::string& path)>;

// The file `source` and all that it includes, with each include rewritten to name one of those, or
// else to be an error. So a compiler reads nothing that the cache's key does not cover.
SourceFiles gather_files(const std::string& name, const std::string& source,
                         const FileReader& read);

// The constants, and an entry point that calls the user's kernel. So a compiler checks its
// parameters against the declaration.
std::string source_of(const Declaration& declaration, const Values& values,
                      const KernelSpec& kernel, Dimensions block);

}  // namespace kiln::codegen::custom
