// A running total of a cache's bytes, which its writers share so that few of them need to measure
// it. It is only a hint: without it, as after any fault, the cache is measured.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace kiln::runtime {

struct Ledger {
  std::uint64_t measured;
  std::uint64_t added;  // Since then.
};

// Returns the totals with `bytes` in them.
std::optional<Ledger> add_to_ledger(const std::filesystem::path& file, std::uint64_t bytes);

void restart_ledger(const std::filesystem::path& file, std::uint64_t measured);

}  // namespace kiln::runtime
