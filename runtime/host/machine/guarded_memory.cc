#include "runtime/host/machine/guarded_memory.h"

#include <sys/mman.h>

#include <cstdint>

#include "runtime/support/error.h"

namespace kiln::runtime::host {

GuardedMemory::GuardedMemory(std::size_t bytes)
    : bytes_(bytes),
      mapping_(mmap(nullptr, mapped_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (mapping_ != MAP_FAILED) {
    const auto address = reinterpret_cast<std::uintptr_t>(mapping_);
    begin_ = static_cast<std::byte*>(mapping_) + 2 * bytes - address % bytes;
    if (mprotect(begin_, bytes, PROT_READ | PROT_WRITE) == 0) return;
    munmap(mapping_, mapped_bytes());
  }
  throw Error(KILN_OUT_OF_MEMORY, "cannot map memory for a kernel on the host");
}

GuardedMemory::~GuardedMemory() { munmap(mapping_, mapped_bytes()); }

}  // namespace kiln::runtime::host
