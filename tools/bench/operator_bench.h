// An operator's speed beside the hardware's limit.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "runtime/registry/operator.h"
#include "tools/bench/gpu.h"

namespace kiln::bench {

enum class Baseline : std::uint8_t {
  kCopy,        // That moves as many bytes.
  kEmptyGraph,  // Of one empty kernel.
  kGemms,       // The operator's own, bare, by cuBLAS.
};

constexpr auto names_of(Baseline /*tag*/) {
  return std::to_array<std::string_view>({"copy", "empty graph", "cuBLAS"});
}

struct Measurement {
  codegen::Settings config;  // The overrides it ran with.
  std::size_t bytes;         // Each input read once and each output written once.
  std::size_t workspace_bytes;
  double microseconds;
  Baseline baseline;
  double baseline_microseconds;
};

class OperatorBench {
 public:
  // Each of `configs` overrides the planner's choices; an empty one leaves them be.
  OperatorBench(runtime::Runtime& runtime, DLDevice gpu,
                const std::vector<codegen::Settings>& configs);

  // One measurement for each configuration that suits the problem. Throws if none does.
  std::vector<Measurement> measure(const runtime::Operator& op,
                                   const runtime::Benchmark& benchmark);

  // What the configurations have compiled and loaded, which is not in `runtime`'s counters.
  kiln_counters counters() const;

 private:
  std::vector<runtime::Runtime*> suitable(const runtime::Operator& op,
                                          const codegen::Settings& problem) const;
  Work empty_graph();

  runtime::Runtime& runtime_;
  runtime::Executor& executor_;
  runtime::ContextScope context_;
  GpuTimer timer_;
  std::vector<std::unique_ptr<runtime::Runtime>> configured_;
};

}  // namespace kiln::bench
