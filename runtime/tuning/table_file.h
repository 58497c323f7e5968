// A tuning table on disk. A file that is no table is std::invalid_argument, with its name.
#pragma once

#include <cstddef>
#include <filesystem>

#include "runtime/tuning/entry.h"

namespace kiln::runtime {

inline constexpr std::size_t kMaxTableBytes = std::size_t{16} << 20;

TuningTable read_table(const std::filesystem::path& file);

// Merges `entries` into the file, which is made if need be, and returns what it then holds. Any
// number of processes may do so at once. Throws std::system_error if it cannot be written.
TuningTable add_to_table(const std::filesystem::path& file, const TuningTable& entries);

}  // namespace kiln::runtime
