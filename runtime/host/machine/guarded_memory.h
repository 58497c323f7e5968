#pragma once

#include <cstddef>

namespace kiln::runtime::host {

// Memory that is aligned to its size, with pages on both sides that fault when touched. Only the
// pages in use cost anything.
class GuardedMemory {
 public:
  // `bytes` is a power of two, and at least a page. Throws KILN_OUT_OF_MEMORY.
  explicit GuardedMemory(std::size_t bytes);
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  std::byte* begin() const { return begin_; }
  std::byte* end() const { return begin_ + bytes_; }

 private:
  // Room to align the memory, and as much again on each side.
  std::size_t mapped_bytes() const { return 4 * bytes_; }

  std::size_t bytes_;
  void* mapping_;
  std::byte* begin_;
};

}  // namespace kiln::runtime::host
