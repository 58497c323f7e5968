#include "codegen/ops/jagged_offsets/problem.h"

#include <utility>

#include "templates/ops/jagged_offsets/arguments.h"

namespace kiln::codegen {

OffsetsProblem OffsetsProblem::canonical() const {
  require(is_index(lengths.dtype) || lengths.dtype == DType::kBool,
          "lengths must be int32, int64 or bool");
  require(is_index(offsets), "offsets must be int32 or int64");
  return *this;
}

Plan OffsetsProblem::plan(const DeviceProfile& /*profile*/, const Settings& /*overrides*/) const {
  KernelSpec kernel{.entry_point = "kiln_jagged_offsets",
                    .header = "ops/jagged_offsets/offsets.cuh",
                    .instance = "Offsets",
                    .threads = device::kScanThreads,
                    .argument_bytes = sizeof(device::OffsetsArguments)};
  kernel.set_type("Length", lengths.dtype);
  kernel.set_type("Offset", offsets);
  return {.launches = {{.kernel = std::move(kernel)}}, .config = {}};
}

}  // namespace kiln::codegen
