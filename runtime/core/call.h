// What every operator does with a kiln_call.
#pragma once

#include <algorithm>
#include <cstddef>

#include "kiln/runtime.h"
#include "runtime/core/operands.h"
#include "runtime/core/runtime.h"

namespace kiln::runtime {

// Where a call records bad data.
class StatusWord {
 public:
  explicit StatusWord(const kiln_call& call);

  // Absent if the call uses the runtime's.
  const Tensor& tensor() const { return tensor_; }

  device::Fault* on(Device& device) const {
    return tensor_ ? tensor_.data<device::Fault>() : device.fault_word();
  }

 private:
  Tensor tensor_;
};

struct WorkspaceBytes {
  static WorkspaceBytes exactly(std::size_t bytes) { return {bytes, bytes}; }
  static WorkspaceBytes covering(WorkspaceBytes a, WorkspaceBytes b) {
    return {std::max(a.minimum, b.minimum), std::max(a.preferred, b.preferred)};
  }

  std::size_t minimum;
  std::size_t preferred;
};

// A call's scratch memory: the caller's if there is any, else from the stream-ordered allocator.
class Workspace {
 public:
  // Refuses a caller's workspace that cannot serve. It comes before anything is compiled.
  static void check(const kiln_call& call, std::size_t bytes, const Operands& operands);

  Workspace(Device& device, const kiln_call& call, std::size_t bytes);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  template <class T>
  T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(memory_) + offset);
  }

 private:
  Device* lender_ = nullptr;
  Stream stream_;
  void* memory_;
};

}  // namespace kiln::runtime
