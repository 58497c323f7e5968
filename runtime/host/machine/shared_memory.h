#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "runtime/host/machine/guarded_memory.h"

namespace kiln::runtime::host {

// The shared memory of a cluster's blocks, all laid out alike. Each array is followed by a margin
// of poison, in which a stray read finds NaN and a stray write is noticed.
class SharedMemory {
 public:
  // A GPU's limit.
  static constexpr std::size_t kMaxStaticBytes = 48 * 1024;

  SharedMemory(int blocks, std::size_t dynamic_bytes);

  // Readies it for the next cluster.
  void poison();

  void* dynamic_array(int block) const;

  // Places the array when its name is first seen. Null if there is no room.
  void* static_array(int block, const void* name, std::size_t bytes, std::size_t alignment);

  // Whether the bytes lie in one of the block's arrays.
  bool holds(int block, const void* address, std::size_t bytes) const;

  void* translate(const void* address, int from_block, int to_block) const;

  // Describes a write to one of the block's margins, if there was any.
  std::optional<std::string> find_overrun(int block) const;

 private:
  struct Array {
    const void* name;  // Null for the dynamic array.
    std::size_t offset;
    std::size_t bytes;
    std::size_t margin;
  };

  void poison(const Array& array);

  std::deque<GuardedMemory> blocks_;
  std::vector<Array> arrays_;
  std::size_t static_bytes_ = 0;
  std::size_t static_end_ = 0;  // With padding and margins.
};

}  // namespace kiln::runtime::host
