#include "runtime/host/machine/fiber.h"

#include <cstdlib>
#include <cstring>
#include <new>

extern "C" {
// Saves the registers that a call must preserve, exchanges the stack pointer with *other_stack and
// restores the registers that it finds there.
void kiln_swap_stacks(void** other_stack);

// Where a fiber's first turn begins, with the registers of a FirstFrame.
void kiln_enter_fiber();
}

#ifdef __x86_64__
asm(R"(
  .pushsection .text
  .p2align 4
kiln_swap_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov (%rdi), %rax
  mov %rsp, (%rdi)
  mov %rax, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  pop %rax
  jmp *%rax  # A ret would always be predicted to stay on the same side.

kiln_enter_fiber:
  mov %r14, %rdi
  call *%r15
  mov %r13, %rdi
  call kiln_swap_stacks
  ud2
  .popsection
)");
#else
// The rest of Kiln builds on any CPU. HostDevice checks kHasFibers, so these are never called.
void kiln_swap_stacks(void**) { std::abort(); }
void kiln_enter_fiber() { std::abort(); }
#endif

namespace kiln::runtime::host {
namespace {

using device::host::Port;

// What kiln_swap_stacks pops.
struct FirstFrame {
  Function r15;
  const void* r14;
  void** r13;
  void* other_registers[3] = {};
  void (*resume_at)() = kiln_enter_fiber;
};

}  // namespace

FiberStack::FiberStack()
    : memory_(device::host::kStackBytes), port_(new(memory_.end() - sizeof(Port)) Port{}) {
  port_->swap_stacks = kiln_swap_stacks;
}

void FiberStack::prepare(Fiber& fiber, Function function, const void* argument) const {
  const FirstFrame frame{function, argument, &port_->other_stack};
  const auto* bytes = reinterpret_cast<const std::byte*>(&frame);
  fiber.frames.assign(bytes, bytes + sizeof frame);
}

bool FiberStack::resume(Fiber& fiber) {
  if (occupant_ != &fiber) {
    if (occupant_ != nullptr) {
      occupant_->frames.assign(static_cast<std::byte*>(port_->other_stack), top());
    }
    port_->other_stack = top() - fiber.frames.size();
    std::memcpy(port_->other_stack, fiber.frames.data(), fiber.frames.size());
  }
  port_->request = nullptr;
  kiln_swap_stacks(&port_->other_stack);
  occupant_ = port_->request != nullptr ? &fiber : nullptr;
  return occupant_ != nullptr;
}

}  // namespace kiln::runtime::host
