// Fibers that take turns on one stack.
//
// A stack each would need two mappings a thread, and two of the largest clusters would then exceed
// Linux's default vm.max_map_count. A kernel's live frames are small, so they are copied instead.
//
// Only kernel code runs on that stack. The runtime's own code never changes stacks in mid-call, so
// it can throw, and sanitizers need not be told about fibers.
#pragma once

#include <cstddef>
#include <vector>

#include "runtime/host/machine/guarded_memory.h"
#include "templates/host/port.h"

namespace kiln::runtime::host {

using Function = void (*)(const void* argument);

#ifdef __x86_64__
inline constexpr bool kHasFibers = true;
#else
inline constexpr bool kHasFibers = false;
#endif

// The frames of a fiber, while another one has the stack.
struct Fiber {
  std::vector<std::byte> frames;
};

class FiberStack {
 public:
  FiberStack();

  device::host::Port& port() const { return *port_; }

  // Makes the fiber's next turn a call of function(argument). It must not be in mid-call.
  void prepare(Fiber& fiber, Function function, const void* argument) const;

  // Runs the fiber until it leaves a request in the port, or its function returns. Returns false
  // for the latter. Its frames stay in place until another fiber is resumed.
  bool resume(Fiber& fiber);

 private:
  // Below the port, and aligned as a call requires.
  std::byte* top() const { return memory_.end() - (sizeof(device::host::Port) + 15) / 16 * 16; }

  GuardedMemory memory_;
  device::host::Port* port_;
  Fiber* occupant_ = nullptr;
};

}  // namespace kiln::runtime::host
