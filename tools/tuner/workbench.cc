#include "tools/tuner/workbench.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>

#include "runtime/core/faults.h"
#include "runtime/ops/registry.h"
#include "runtime/segments/jagged_tensor.h"
#include "runtime/tuning/tuning.h"
#include "tools/bench/cublas.h"
#include "tools/bench/example.h"
#include "tools/tuner/agreement.h"

namespace kiln::tuner {
namespace {

using runtime::Runtime;

constexpr int kCeilingRounds = 15;

// The host finishes its work before it returns, and has no cache that could be flushed.
Samples time_on_host(std::span<const bench::Work> works, int rounds) {
  Samples samples(works.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < works.size(); ++turn) {
      const std::size_t i = (round + turn) % works.size();
      const auto start = std::chrono::steady_clock::now();
      works[i](nullptr);
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - start;
      samples[i].push_back(time.count());
    }
  }
  return samples;
}

// A subject's call, with the default's outputs and a runtime for each candidate that is in use.
class PosedCall {
 public:
  PosedCall(Runtime& runtime, runtime::Executor& executor, const Subject& subject)
      : runtime_(runtime),
        device_(executor.device()),
        op_(runtime::find_operator(subject.op, subject.fields)),
        example_(op_.example(subject.fields)),
        tensors_(device_),
        call_(bench::bind_example(runtime, executor, op_, example_, tensors_)) {
    const codegen::AnyProblem problem = subject.problem();
    entry_ = {.problem = problem.key(),
              .gpu = {device_.name(), device_.profile()},
              .kernels = runtime::version_of(problem, device_.profile()),
              .finished = true};
    run_once({});
    for (const auto& [name, output] : tensors_.outputs()) {
      expected_[name] = device_.allocate(output.bytes());
      device_.copy(expected_[name].get(), output.view().data, output.bytes(), nullptr);
    }
    device_.synchronize(nullptr);
  }

  const runtime::Example& example() const { return example_; }
  std::size_t bytes() const { return bench::bytes_in(tensors_); }

  void check(const Settings& config, bool in_full) {
    // The default vouches for the measurer, and so must be loaded afresh, as a candidate is.
    if (config.empty()) candidates_.erase(config);
    run_once(config);
    for (const auto& [name, output] : tensors_.outputs()) {
      const codegen::DType dtype =
          runtime::checked_dtype(name.c_str(), output.view().dtype, runtime::kAnyType);
      const OutputPair pair{dtype, output.bytes() / size_of(dtype), expected_[name].get(),
                            output.view().data};
      if (const auto difference = find_disagreement(device_, pair, in_full))
        throw Failure(Outcome::kWrong, fmt::format("in {}, {}", name, *difference));
    }
  }

  // It forgets every other candidate.
  std::vector<bench::Work> works_for(const std::vector<Settings>& configs) {
    std::erase_if(candidates_, [&](const auto& candidate) {
      return std::ranges::find(configs, candidate.first) == configs.end();
    });
    std::vector<bench::Work> works;
    works.reserve(configs.size());
    for (const Settings& config : configs) {
      if (!candidates_.contains(config)) run_once(config);
      works.push_back(work_for(*candidates_.at(config)));
    }
    return works;
  }

 private:
  bench::Work work_for(Runtime& candidate) {
    const std::size_t bytes = call_.workspace_bytes(candidate);
    if (bytes > workspace_bytes_) {
      workspace_.reset();
      workspace_bytes_ = 0;
      workspace_ = device_.allocate(bytes);
      workspace_bytes_ = bytes;
    }
    return [this, &candidate, bytes](CUstream stream) {
      call_.enqueue(candidate, {sizeof(kiln_call), stream, workspace_.get(), bytes, nullptr});
    };
  }

  void run_once(const Settings& config) {
    std::unique_ptr<Runtime>& candidate = candidates_[config];
    if (!candidate) {
      runtime::Options options = runtime_.options();
      options.gemm = codegen::GemmRoute::kAuto;  // A table has entries for no other route.
      entry_.config = config;
      options.on_trial = std::make_shared<const runtime::TuningEntry>(entry_);
      candidate = std::make_unique<Runtime>(options);
    }
    // Otherwise what it fails to write would be an earlier candidate's, and right.
    for (const auto& [name, output] : tensors_.outputs())
      device_.zero(output.view().data, output.bytes(), nullptr);
    const bench::Work work = work_for(*candidate);
    work(nullptr);
    runtime::throw_if_set(take_fault(*candidate, device_.id(), {}));
    codegen::require(candidate->tuning().has_served(), "its example poses another problem");
    if (!config.empty() && candidate->counters().fallbacks != 0)
      throw Failure(Outcome::kFailed, "the device refuses its cluster");
  }

  Runtime& runtime_;
  runtime::Device& device_;
  const runtime::Operator& op_;
  runtime::Example example_;
  runtime::TensorSet tensors_;
  runtime::BoundCall call_;
  runtime::TuningEntry entry_;
  runtime::Buffer workspace_;
  std::size_t workspace_bytes_ = 0;
  std::map<std::string, runtime::Buffer> expected_;
  std::map<Settings, std::unique_ptr<Runtime>> candidates_;
};

class Workbench : public Measurer {
 public:
  Workbench(Runtime& runtime, DLDevice device)
      : runtime_(runtime), executor_(runtime.executor(device, nullptr)) {
    if (device.device_type == kDLCPU) return;
    context_.emplace(runtime::Driver::get(), bench::context_of(executor_));
    timer_.emplace(executor_);
  }

  codegen::DeviceModel model() override {
    return {executor_.device().name(), executor_.device().profile()};
  }

  void pose(const Subject& subject) override {
    posed_.reset();  // Both might not fit.
    posed_ = std::make_unique<PosedCall>(runtime_, executor_, subject);
  }

  void check(const Settings& config, bool in_full) override { posed().check(config, in_full); }

  Samples time(const std::vector<Settings>& configs, int rounds) override {
    return time_works(posed().works_for(configs), rounds);
  }

  Ceiling ceiling() override {
    const auto& gemms = posed().example().gemms;
    if (!gemms.empty() && !timer_) return {};
    const bench::Work work = gemms.empty() ? bench::copy_of(executor_, posed().bytes())
                                           : bench::cublas_gemms(executor_, gemms);
    return {gemms.empty() ? "copy" : "cuBLAS",
            bench::median(time_works({&work, 1}, kCeilingRounds)[0])};
  }

 private:
  PosedCall& posed() const {
    codegen::require(posed_ != nullptr, "no problem is posed");
    return *posed_;
  }

  Samples time_works(std::span<const bench::Work> works, int rounds) const {
    return timer_ ? timer_->samples(works, rounds) : time_on_host(works, rounds);
  }

  Runtime& runtime_;
  runtime::Executor& executor_;
  std::optional<runtime::ContextScope> context_;
  std::optional<bench::GpuTimer> timer_;
  std::unique_ptr<PosedCall> posed_;
};

}  // namespace

std::unique_ptr<Measurer> make_workbench(Runtime& runtime, DLDevice device) {
  return std::make_unique<Workbench>(runtime, device);
}

}  // namespace kiln::tuner
