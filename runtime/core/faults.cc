#include "runtime/core/faults.h"

#include <fmt/format.h>

#include <atomic>
#include <bit>
#include <cstdint>

#include "runtime/core/call.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using device::Fault;
using device::FaultKind;

static_assert(static_cast<int>(FaultKind::kTarget) == KILN_FAULT_TARGET &&
              static_cast<int>(FaultKind::kClass) == KILN_FAULT_CLASS &&
              static_cast<int>(FaultKind::kTemperature) == KILN_FAULT_TEMPERATURE &&
              static_cast<int>(FaultKind::kOffset) == KILN_FAULT_OFFSET &&
              static_cast<int>(FaultKind::kLength) == KILN_FAULT_LENGTH &&
              static_cast<int>(FaultKind::kSubscript) == KILN_FAULT_SUBSCRIPT &&
              static_cast<int>(FaultKind::kShards) == KILN_FAULT_SHARDS &&
              static_cast<int>(FaultKind::kPage) == KILN_FAULT_PAGE &&
              static_cast<int>(FaultKind::kProbability) == KILN_FAULT_PROBABILITY &&
              static_cast<int>(FaultKind::kNoClass) == KILN_FAULT_NO_CLASS);

bool is_reported(FaultKind kind) { return kind != FaultKind::kNone && kind != FaultKind::kPending; }

// Kernels may be writing the runtime's word meanwhile, and other threads taking it.
Fault take_from_host(Fault& word) {
  const std::atomic_ref kind(word.kind);
  Fault fault = {kind.load(std::memory_order_acquire), 0, 0};
  if (!is_reported(fault.kind)) return {};
  fault.row = std::atomic_ref(word.row).load(std::memory_order_relaxed);
  fault.value = std::atomic_ref(word.value).load(std::memory_order_relaxed);
  return kind.compare_exchange_strong(fault.kind, FaultKind::kNone) ? fault : Fault{};
}

Fault take_from_device(Device& device, Fault* word, Stream stream) {
  Fault fault{};
  device.copy(&fault, word, sizeof fault, stream);
  device.synchronize(stream);
  // A clear word is left alone, so that a report from another stream is not lost meanwhile.
  if (!is_reported(fault.kind)) return {};
  device.zero(word, sizeof fault, stream);
  device.synchronize(stream);
  if (fault.kind > FaultKind::kNoClass)
    reject("status held {}, but must start as zeros", static_cast<std::uint64_t>(fault.kind));
  return fault;
}

void check_device(const Tensor& status, DLDevice wanted) {
  Operands operands;
  operands.read(status);
  if (operands.device().device_type != wanted.device_type ||
      operands.device().device_id != wanted.device_id) {
    reject("status is on {}, but must be on {}", text_of(operands.device()), text_of(wanted));
  }
}

kiln_fault to_c(const Fault& fault) {
  return {sizeof(kiln_fault), static_cast<kiln_fault_kind>(fault.kind), fault.row, fault.value};
}

}  // namespace

kiln_fault take_fault(Runtime& runtime, DLDevice device, const kiln_call& call) {
  const StatusWord status(call);
  if (status.tensor()) check_device(status.tensor(), canonical(device));
  Device& place = runtime.executor(canonical(device), call.stream).device();
  if (status.tensor()) return to_c(take_from_device(place, status.on(place), call.stream));
  place.synchronize(call.stream);
  return to_c(take_from_host(*place.fault_word()));
}

kiln_fault poll_fault(Runtime& runtime, DLDevice device, const kiln_call& call) {
  if (call.status != nullptr) reject("status is given, but only the runtime's word can be polled");
  Device& place = runtime.executor(canonical(device), call.stream).device();
  Fault& word = *place.fault_word();
  // An error would abandon the caller's graph, so the fault keeps until that is captured.
  const bool is_due =
      is_reported(std::atomic_ref(word.kind).load()) && !place.is_capturing(call.stream);
  return to_c(is_due ? take_from_host(word) : Fault{});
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
  const auto real = std::bit_cast<float>(static_cast<std::uint32_t>(fault.value));
  switch (fault.kind) {
    case KILN_FAULT_NONE:
      return;
    case KILN_FAULT_TARGET:
      return fail("target", fault.value, "one of the classes, or ignore_index");
    case KILN_FAULT_CLASS:
      return fail("penalty_classes or given_classes", fault.value, "one of the classes");
    case KILN_FAULT_TEMPERATURE:
      return fail("temperature", real, "finite and at least 2^-126, or 0 to sample greedily");
    case KILN_FAULT_PROBABILITY:
      return fail("top_p or min_p", real, "from 0 to 1");
    case KILN_FAULT_NO_CLASS:
      throw Error(KILN_BAD_DATA,
                  fmt::format("row {} has no class to draw: all are excluded, or a logit is NaN or "
                              "+inf",
                              fault.row));
    case KILN_FAULT_PAGE:
      return fail_segment("page", "it must be one of the keys' pages");
    case KILN_FAULT_OFFSET:
      return fail_segment("offset", "offsets must never fall, and must lie within the values");
    case KILN_FAULT_LENGTH:
      return fail_segment(
          "length",
          "a length must be at least 0, end by the next offset and fit every other operand");
    case KILN_FAULT_SUBSCRIPT:
      return fail("a subscript", fault.value, "within its tensor");
    case KILN_FAULT_SHARDS:
      throw Error(
          KILN_BAD_DATA,
          fmt::format(
              "the shards do not cover each of the {} classes once; check every class_start",
              fault.value));
  }
}

}  // namespace kiln::runtime
