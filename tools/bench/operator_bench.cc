#include "tools/bench/operator_bench.h"

#include <algorithm>
#include <exception>
#include <stdexcept>

#include "runtime/core/faults.h"
#include "runtime/support/parallel.h"
#include "templates/measure/arguments.h"
#include "tools/bench/cublas.h"
#include "tools/bench/example.h"

namespace kiln::bench {
namespace {

using runtime::Runtime;

// GEMMs hold the GPU at its power limit, where its clock swings over about a second.
int rounds_beside(Baseline baseline, const GpuTimer& timer, const Work& work) {
  if (baseline != Baseline::kGemms) return baseline == Baseline::kCopy ? 15 : 101;
  return static_cast<int>(std::clamp(1e6 / timer.microseconds({&work, 1}, 1).front(), 15.0, 201.0));
}

}  // namespace

OperatorBench::OperatorBench(Runtime& runtime, DLDevice gpu,
                             const std::vector<codegen::Settings>& configs)
    : runtime_(runtime),
      executor_(runtime.executor(gpu, nullptr)),
      context_(runtime::Driver::get(), context_of(executor_)),
      timer_(executor_) {
  for (const codegen::Settings& config : configs) {
    runtime::Options options = runtime.options();
    options.config = config;
    configured_.push_back(std::make_unique<Runtime>(options));
  }
}

std::vector<Measurement> OperatorBench::measure(const runtime::Operator& op,
                                                const runtime::Benchmark& benchmark) {
  const std::vector<Runtime*> runtimes = suitable(op, benchmark.problem);
  runtime::TensorSet tensors(executor_.device());
  const runtime::Example example = op.example(benchmark.problem);
  const runtime::BoundCall call = bind_example(runtime_, executor_, op, example, tensors);
  std::size_t max_bytes = 0;
  for (const Runtime* runtime : runtimes)
    max_bytes = std::max(max_bytes, call.workspace_bytes(*runtime));
  const runtime::Buffer workspace = executor_.device().allocate(max_bytes);

  std::vector<Work> works;
  works.reserve(runtimes.size() + 1);
  for (Runtime* runtime : runtimes) {
    works.emplace_back([&, runtime](CUstream stream) {
      call.enqueue(*runtime, {sizeof(kiln_call), stream, workspace.get(), max_bytes, nullptr});
    });
  }
  runtime::parallel_for(works.size(), 0, [&](std::size_t i) { works[i](nullptr); });  // Compiles.
  for (Runtime* runtime : runtimes)
    runtime::throw_if_set(take_fault(*runtime, executor_.device().id(), {}));
  if (benchmark.from_graph) std::ranges::transform(works, works.begin(), as_graph);

  const std::size_t bytes = bytes_in(tensors);
  const Baseline baseline = benchmark.from_graph    ? Baseline::kEmptyGraph
                            : example.gemms.empty() ? Baseline::kCopy
                                                    : Baseline::kGemms;
  works.push_back(baseline == Baseline::kEmptyGraph ? empty_graph()
                  : baseline == Baseline::kCopy     ? copy_of(executor_, bytes)
                                                    : cublas_gemms(executor_, example.gemms));
  const std::vector<double> times =
      timer_.microseconds(works, rounds_beside(baseline, timer_, works.back()));
  std::vector<Measurement> measurements;
  measurements.reserve(runtimes.size());
  for (std::size_t i = 0; i < runtimes.size(); ++i) {
    measurements.push_back({runtimes[i]->options().config, bytes,
                            call.workspace_bytes(*runtimes[i]), times[i], baseline, times.back()});
  }
  return measurements;
}

kiln_counters OperatorBench::counters() const {
  kiln_counters total{};
  for (const auto& runtime : configured_) {
    total.compiled += runtime->counters().compiled;
    total.disk_hits += runtime->counters().disk_hits;
  }
  return total;
}

std::vector<Runtime*> OperatorBench::suitable(const runtime::Operator& op,
                                              const codegen::Settings& problem) const {
  std::vector<Runtime*> runtimes;
  std::exception_ptr refusal;
  for (const auto& runtime : configured_) {
    try {
      op.plan(problem, executor_.device().profile().with(runtime->options().gemm),
              runtime->options().config);
      runtimes.push_back(runtime.get());
    } catch (const std::invalid_argument&) {
      refusal = std::current_exception();
    }
  }
  if (runtimes.empty()) std::rethrow_exception(refusal);
  return runtimes;
}

Work OperatorBench::empty_graph() {
  const runtime::Kernel& kernel = executor_.kernel_for(empty_kernel());
  return as_graph([&](CUstream stream) {
    const device::EmptyArguments arguments{};
    kernel.launch(1, &arguments, stream, /*overlap=*/false);
  });
}

}  // namespace kiln::bench
