// Examples of score_mod and mask_mod, each beside the same function written in C++.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "tests/segments/mirror.h"

namespace kiln::test {

// The captures are `table`, floats of shape [heads, kTableWidth]; `prefix`, an integer for each
// segment; and the number `cap`.
inline constexpr std::int64_t kTableWidth = 9;
inline constexpr double kCap = 1.5;

inline std::int64_t prefix_of(std::int64_t batch) { return batch * 37 % 100; }

struct Site {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t q_idx;
  std::int64_t kv_idx;
  std::int64_t q_len;
  std::int64_t kv_len;
};

struct Mods {
  const char* score_mod = nullptr;
  const char* mask_mod = nullptr;

  // A score depends on one element in its head's row of the table.
  std::function<std::int64_t(const Site&)> column = [](const Site&) { return 0; };
  std::function<double(const Site&, double score, double element)> score =
      [](const Site&, double score, double) { return score; };
  std::function<bool(const Site&)> shows = [](const Site&) { return true; };
};

// The empty name gives none.
Mods mods_named(std::string_view name);

}  // namespace kiln::test
