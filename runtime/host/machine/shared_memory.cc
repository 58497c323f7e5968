#include "runtime/host/machine/shared_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "templates/host/port.h"

namespace kiln::runtime::host {
namespace {

using device::host::kPoison;

// The dynamic array comes last, with more room than any GPU has. A kernel that was given too
// little of it therefore runs on until its margin is checked.
constexpr std::size_t kBlockBytes = 512 * 1024;
constexpr std::size_t kDynamicOffset = 128 * 1024;

// The widest access by each thread of a warp, and of the largest block.
constexpr std::size_t kStaticMargin = device::kWarpSize * device::kWidestAccess;
constexpr std::size_t kDynamicMargin = 1024 * device::kWidestAccess;

bool is_poison(const std::byte* begin, std::size_t bytes) {
  return *begin == std::byte{kPoison} && std::memcmp(begin, begin + 1, bytes - 1) == 0;
}

}  // namespace

SharedMemory::SharedMemory(int blocks, std::size_t dynamic_bytes)
    : arrays_{{nullptr, kDynamicOffset, dynamic_bytes, kDynamicMargin}} {
  for (int block = 0; block < blocks; ++block) blocks_.emplace_back(kBlockBytes);
}

void SharedMemory::poison() {
  for (const Array& array : arrays_) poison(array);
}

void SharedMemory::poison(const Array& array) {
  for (const GuardedMemory& block : blocks_) {
    std::memset(block.begin() + array.offset, kPoison, array.bytes + array.margin);
  }
}

void* SharedMemory::dynamic_array(int block) const {
  return blocks_[block].begin() + kDynamicOffset;
}

void* SharedMemory::static_array(int block, const void* name, std::size_t bytes,
                                 std::size_t alignment) {
  const auto known = std::ranges::find(arrays_, name, &Array::name);
  if (known != arrays_.end()) return blocks_[block].begin() + known->offset;

  const std::size_t offset = (static_end_ + alignment - 1) / alignment * alignment;
  const std::size_t end = offset + bytes + kStaticMargin;
  if (static_bytes_ + bytes > kMaxStaticBytes || end > kDynamicOffset) return nullptr;
  static_bytes_ += bytes;
  static_end_ = end;
  poison(arrays_.emplace_back(Array{name, offset, bytes, kStaticMargin}));
  return blocks_[block].begin() + offset;
}

bool SharedMemory::holds(int block, const void* address, std::size_t bytes) const {
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(address) -
                             reinterpret_cast<std::uintptr_t>(blocks_[block].begin());
  return std::ranges::any_of(arrays_, [&](const Array& array) {
    return bytes <= array.bytes && offset - array.offset <= array.bytes - bytes;
  });
}

void* SharedMemory::translate(const void* address, int from_block, int to_block) const {
  return blocks_[to_block].begin() +
         (static_cast<const std::byte*>(address) - blocks_[from_block].begin());
}

std::optional<std::string> SharedMemory::find_overrun(int block) const {
  for (const Array& array : arrays_) {
    const std::byte* start = blocks_[block].begin() + array.offset;
    if (is_poison(start + array.bytes, array.margin)) continue;
    std::size_t written = array.bytes;
    while (start[written] == std::byte{kPoison}) ++written;
    return fmt::format("shared memory overrun: byte {} of a {} array of {} bytes was written",
                       written, array.name == nullptr ? "dynamic" : "static", array.bytes);
  }
  return std::nullopt;
}

}  // namespace kiln::runtime::host
