#pragma once

#include <filesystem>

namespace kiln::runtime {

// The file that writing to `name` would reach, even if it does not exist yet. Replacing that one
// leaves a link a link.
std::filesystem::path target_of(const std::filesystem::path& name);

}  // namespace kiln::runtime
