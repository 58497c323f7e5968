#include "codegen/ops/scale/problem.h"

#include "templates/ops/scale/arguments.h"

namespace kiln::codegen {
namespace {

constexpr int kThreadsPerMultiprocessor = 2048;

struct ScaleConfig {
  int threads = 512;
  int vectors = 4;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("threads", self.threads, "threads in a block");
    visit("vectors", self.vectors, "accesses that a thread has in flight");
  }
};

}  // namespace

ScaleProblem ScaleProblem::canonical() const {
  require(is_float(dtype), "dtype must be fp16, bf16 or fp32");
  return *this;
}

Plan ScaleProblem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  const ScaleConfig config = with_settings(ScaleConfig{}, overrides);
  require(config.threads >= 32 && config.threads <= 1024 && config.threads % 32 == 0,
          "threads must be a multiple of 32, up to 1024");
  require(config.vectors >= 1 && config.vectors <= 8, "vectors must be from 1 to 8");
  KernelSpec kernel{.entry_point = "kiln_scale",
                    .header = "ops/scale/scale.cuh",
                    .instance = "Scale",
                    .threads = config.threads,
                    .argument_bytes = sizeof(device::ScaleArguments)};
  kernel.set_type("Element", dtype);
  kernel.set_number("kVectors", config.vectors);
  const int per_block = config.threads * config.vectors * device::kWidestAccess / size_of(dtype);
  return {.launches = {{.kernel = std::move(kernel),
                        .rows_per_group = per_block,
                        .tiles = {.max_workers = profile.multiprocessors *
                                                 kThreadsPerMultiprocessor / config.threads}}},
          .config = describe(config),
          .space = {{{"threads", doublings(128, 1024)}, {"vectors", doublings(1, 8)}}}};
}

}  // namespace kiln::codegen
