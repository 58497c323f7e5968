// Checks each load and store of a user's kernel.
#pragma once

#include "templates/custom/arguments.h"
#include "templates/host/machine.cuh"

namespace kiln::device::host {

inline bool is_within(u64 address, u64 bytes, u64 start, u64 room) {
  return bytes <= room && address - start <= room - bytes;
}

// The compiler lists the kernel's own tables here, and ends them with an empty one.
extern "C" const CustomArguments::Extent kiln_variables[];

extern "C" [[gnu::noinline, gnu::used]] inline void kiln_check_division(Site site, int traps) {
  if (traps != 0) fail_at(site, "an integer division is by 0, or overflows", 0, 0, 0);
}

// If a kernel has this function, the compiler calls it before each access outside these headers.
extern "C" [[gnu::noinline, gnu::used]] inline void kiln_note_access(Site site, const void* pointer,
                                                                     u64 bytes, Use use) {
  const auto address = reinterpret_cast<u64>(pointer);
  const u64 stack = reinterpret_cast<u64>(&port()) & ~(kStackBytes - 1);
  const auto* const arguments = static_cast<const CustomArguments*>(port().arguments);
  if (bytes == 0 || is_within(address, bytes, stack, kStackBytes) ||
      is_within(address, bytes, reinterpret_cast<u64>(arguments), sizeof arguments->words))
    return;
  for (const auto& tensor : arguments->tensors) {
    if (is_within(address, bytes, tensor.start, tensor.bytes)) return;
  }
  for (const auto* variable = kiln_variables; variable->start != 0; ++variable) {
    if (is_within(address, bytes, variable->start, variable->bytes)) return;
  }
  Access access = {pointer, bytes, use};
  switch_to_scheduler(Access::kService, site, &access);
}

}  // namespace kiln::device::host
