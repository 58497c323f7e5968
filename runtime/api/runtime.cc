// The C functions of the runtime itself.
#include "runtime/api/boundary.h"
#include "runtime/core/faults.h"
#include "runtime/core/operands.h"

using namespace kiln::runtime;

namespace {

kiln_status report_fault(decltype(take_fault) take, kiln_runtime* runtime, DLDevice device,
                         const kiln_call* call, kiln_fault* fault) {
  return guarded([&] {
    // Before the word is cleared, so that a mistake here loses no fault.
    if (fault != nullptr) check_struct_size("fault", fault->struct_size);
    const kiln_fault found = take(required("runtime", runtime), device, read_struct("call", call));
    if (fault != nullptr) write_struct("fault", found, fault);
    throw_if_set(found);
  });
}

}  // namespace

const char* kiln_version() { return KILN_VERSION_STRING; }

kiln_status kiln_runtime_create(const kiln_runtime_options* options, kiln_runtime** runtime) {
  return guarded([&] {
    required("runtime", runtime) = nullptr;
    *runtime = new kiln_runtime(Options::resolve(read_struct("options", options)));
  });
}

void kiln_runtime_destroy(kiln_runtime* runtime) { delete runtime; }

kiln_status kiln_get_counters(const kiln_runtime* runtime, kiln_counters* counters) {
  return guarded(
      [&] { write_struct("counters", required("runtime", runtime).counters(), counters); });
}

kiln_status kiln_get_metrics(const kiln_runtime* runtime, const char** text) {
  thread_local std::string metrics;
  return guarded([&] {
    metrics = metrics_of(required("runtime", runtime).counters());
    required("text", text) = metrics.c_str();
  });
}

kiln_status kiln_wait_for_compiles(kiln_runtime* runtime) {
  return guarded([&] { required("runtime", runtime).wait_for_compiles(); });
}

kiln_status kiln_stream_wait(kiln_runtime* runtime, DLDevice device, void* stream, void* other,
                             bool* waited) {
  return guarded([&] {
    Device& place = required("runtime", runtime).executor(canonical(device), stream).device();
    const bool waits =
        stream != other && !(place.is_capturing(stream) && !place.is_capturing(other));
    if (waits) place.wait_for_stream(stream, other);
    if (waited != nullptr) *waited = waits;
  });
}

kiln_status kiln_check_faults(kiln_runtime* runtime, DLDevice device, const kiln_call* call,
                              kiln_fault* fault) {
  return report_fault(take_fault, runtime, device, call, fault);
}

kiln_status kiln_poll_faults(kiln_runtime* runtime, DLDevice device, const kiln_call* call,
                             kiln_fault* fault) {
  return report_fault(poll_fault, runtime, device, call, fault);
}
