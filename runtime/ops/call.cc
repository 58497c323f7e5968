#include "runtime/ops/call.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstdint>

#include "runtime/ops/reject.h"

namespace kiln::runtime {

static_assert(static_cast<int>(device::FaultKind::kTarget) == KILN_FAULT_TARGET &&
              static_cast<int>(device::FaultKind::kClass) == KILN_FAULT_CLASS &&
              static_cast<int>(device::FaultKind::kTemperature) == KILN_FAULT_TEMPERATURE &&
              static_cast<int>(device::FaultKind::kOffset) == KILN_FAULT_OFFSET &&
              static_cast<int>(device::FaultKind::kLength) == KILN_FAULT_LENGTH &&
              static_cast<int>(device::FaultKind::kSubscript) == KILN_FAULT_SUBSCRIPT);

StatusWord::StatusWord(const kiln_call& call) : tensor_("status", call.status, {DType::kInt64}) {
  if (!tensor_) return;
  tensor_.require_shape({}, sizeof(device::Fault) / sizeof(std::int64_t));
  tensor_.require_contiguous();
}

kiln_fault take_fault(Runtime& runtime, DLDevice device, const kiln_call& call) {
  const StatusWord status(call);
  if (status.tensor()) {
    Operands operands;
    operands.read(status.tensor());
    const DLDevice wanted = canonical(device);
    if (operands.device().device_type != wanted.device_type ||
        operands.device().device_id != wanted.device_id) {
      reject("status is on {}, but must be on {}", text_of(operands.device()), text_of(wanted));
    }
  }
  Device& place = runtime.executor(canonical(device), call.stream).device();
  device::Fault* const word = status.on(place);
  device::Fault fault{};
  place.copy(&fault, word, sizeof fault, call.stream);
  place.synchronize(call.stream);
  // A clear word is left alone, so that a report from another stream is not lost meanwhile.
  if (fault.kind != device::FaultKind::kNone) {
    place.zero(word, sizeof fault, call.stream);
    place.synchronize(call.stream);
  }
  if (fault.kind > device::FaultKind::kSubscript) {
    reject("status held {}, but must start as zeros", static_cast<std::uint64_t>(fault.kind));
  }
  return {sizeof(kiln_fault), static_cast<kiln_fault_kind>(fault.kind), fault.row, fault.value};
}

void throw_if_set(const kiln_fault& fault) {
  const auto fail = [&](std::string_view name, auto value, std::string_view rule) {
    throw Error(KILN_BAD_DATA,
                fmt::format("{} is {} in row {}, but must be {}", name, value, fault.row, rule));
  };
  const auto fail_segment = [&](std::string_view name, std::string_view rule) {
    throw Error(KILN_BAD_DATA, fmt::format("segment {} has the {} {}, but {}", fault.row, name,
                                           fault.value, rule));
  };
  switch (fault.kind) {
    case KILN_FAULT_NONE:
      return;
    case KILN_FAULT_TARGET:
      return fail("target", fault.value, "one of the classes, or ignore_index");
    case KILN_FAULT_CLASS:
      return fail("given_classes", fault.value, "one of the classes");
    case KILN_FAULT_TEMPERATURE:
      return fail("temperature", std::bit_cast<float>(static_cast<std::uint32_t>(fault.value)),
                  "finite and at least 2^-126");
    case KILN_FAULT_OFFSET:
      return fail_segment("offset", "offsets must never fall, and must lie within the values");
    case KILN_FAULT_LENGTH:
      return fail_segment(
          "length",
          "a length must be at least 0, end by the next offset and fit every other operand");
    case KILN_FAULT_SUBSCRIPT:
      return fail("a subscript", fault.value, "within its tensor");
  }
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
