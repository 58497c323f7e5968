#include "runtime/core/call.h"

#include <cstdint>

#include "runtime/support/reject.h"

namespace kiln::runtime {

StatusWord::StatusWord(const kiln_call& call) : tensor_("status", call.status, {DType::kInt64}) {
  if (!tensor_) return;
  tensor_.require_shape({}, sizeof(device::Fault) / sizeof(std::int64_t));
  tensor_.require_contiguous();
}

void Workspace::check(const kiln_call& call, std::size_t bytes, const Operands& operands) {
  if (call.workspace == nullptr || bytes == 0) return;
  if (call.workspace_bytes < bytes) {
    reject("workspace_bytes is {}, but this call needs {}", call.workspace_bytes, bytes);
  }
  if (reinterpret_cast<std::uintptr_t>(call.workspace) % device::kWidestAccess != 0) {
    reject("the workspace starts at {}, but must start at a multiple of 16 bytes", call.workspace);
  }
  operands.check_workspace(call.workspace, bytes);
}

Workspace::Workspace(Device& device, const kiln_call& call, std::size_t bytes)
    : stream_(call.stream), memory_(call.workspace) {
  if (memory_ != nullptr || bytes == 0) return;
  memory_ = device.acquire_scratch(bytes, stream_);
  lender_ = &device;
}

Workspace::~Workspace() {
  if (lender_ != nullptr) lender_->release_scratch(memory_, stream_);
}

}  // namespace kiln::runtime
