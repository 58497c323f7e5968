#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::test {

using Words = std::vector<std::uint32_t>;

// A kernel given as its body, which sees `const u32* in`, `u32* out`, `int t` (the thread's index
// in its block) and `u32 i` (its index in the grid).
struct Probe {
  std::string body;
  int threads = 32;
  int blocks = 1;
  int cluster = 1;
  int dynamic_shared_bytes = 0;

  // Words that the kernel leaves unwritten come back as all ones.
  Words run(const Words& input, std::size_t output_words) const;
};

}  // namespace kiln::test
