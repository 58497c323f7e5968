#include "codegen/scale.h"

#include "templates/scale/arguments.h"

namespace kiln::codegen {

ScaleProblem ScaleProblem::canonical() const {
  require(is_float(dtype), "dtype must be fp16, bf16 or fp32");
  return *this;
}

Plan ScaleProblem::plan(const DeviceProfile& /*profile*/, const Settings& /*overrides*/) const {
  constexpr int kThreads = 512;
  constexpr int kVectors = 4;
  KernelSpec kernel{.entry_point = "kiln_scale",
                    .header = "scale/scale.cuh",
                    .instance = "Scale",
                    .threads = kThreads,
                    .argument_bytes = sizeof(device::ScaleArguments)};
  kernel.set_type("Element", dtype);
  kernel.set_number("kVectors", kVectors);
  const int per_block = kThreads * kVectors * device::kWidestAccess / size_of(dtype);
  return {.launches = {{.kernel = std::move(kernel), .rows_per_group = per_block}}, .config = {}};
}

}  // namespace kiln::codegen
