#include "tools/bench/runtime_bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <barrier>
#include <chrono>

#include "kiln.hpp"
#include "runtime/registry/tensor_set.h"
#include "runtime/support/files.h"
#include "runtime/support/parallel.h"
#include "tools/bench/gpu.h"

namespace kiln::bench {
namespace {

using codegen::DType;
using runtime::Driver;

// A batch is short enough for the driver's queue never to fill, which would time the GPU instead.
constexpr int kCallsPerBatch = 64;
constexpr int kBatches = 201;

template <class Function>
double microseconds_of(const Function& function) {
  const auto start = std::chrono::steady_clock::now();
  function();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

// A small cross entropy through the public API. Only the host's time counts, so its data is zeros.
class SmallCall {
 public:
  // With more than 32 rows, the first two take one launch, the next two and the last three.
  enum class Mode : std::uint8_t { kLosses, kLossesAndGradient, kMean, kMeanAndGradient };

  SmallCall(runtime::Device& device, Mode mode, std::int64_t rows, std::int64_t classes)
      : tensors_(device) {
    args_.logits = tensors_.output("logits", DType::kBFloat16, {rows, classes});
    args_.target = tensors_.output("target", DType::kInt64, {rows});
    if (mode >= Mode::kMean) {
      args_.loss = tensors_.output("loss", DType::kFloat32, {});
    } else {
      args_.reduction = Reduction::kNone;
      args_.loss = tensors_.output("loss", DType::kFloat32, {rows});
    }
    if (mode == Mode::kLossesAndGradient || mode == Mode::kMeanAndGradient)
      args_.grad_logits = tensors_.output("grad_logits", DType::kBFloat16, {rows, classes});
    tensors_.output("workspace", DType::kInt64, {rows + 1});
    const runtime::OwnedTensor& workspace = tensors_.outputs().at("workspace");
    call_ = {.workspace = workspace.view().data, .workspace_bytes = workspace.bytes()};
    for (const auto& [name, tensor] : tensors_.outputs())
      device.zero(tensor.view().data, tensor.bytes(), nullptr);
    device.synchronize(nullptr);
  }

  void enqueue(Runtime& runtime, CUstream stream) {
    call_.stream = stream;
    runtime.cross_entropy(args_, call_);
  }

 private:
  runtime::TensorSet tensors_;
  CrossEntropyArgs args_;
  Call call_;
};

// A user's operator with three tensors, whose kernel does nothing.
class CustomCall {
 public:
  static void declare(Runtime& runtime) {
    constexpr const char* kDeclaration = R"json({
      "version": 1, "name": "idle", "types": {"name": "dtype", "choices": "bf16"},
      "fields": [{"name": "a", "type": "dtype", "shape": ["...rows", "width"]},
                 {"name": "b", "type": "dtype", "shape": ["...rows", "width"]},
                 {"name": "out", "type": "dtype", "shape": ["...rows", "width"], "use": "output"}],
      "specialize": ["width", "aligned"], "arguments": ["a", "b", "out", "rows"],
      "grid": "ceil_div(rows * width, 1024)", "block": 128, "example": {"rows": 1, "width": 1}})json";
    register_operator(
        runtime, kDeclaration,
        {{"kernel.cu", "__global__ void idle(const void*, const void*, void*, long long) {}"}});
  }

  explicit CustomCall(runtime::Device& device) : tensors_(device) {
    const auto tensor = [&](const char* name) -> jagged::Operand {
      return {name, *tensors_.output(name, DType::kBFloat16, {64, 1024})};
    };
    args_ = {"idle", {tensor("a"), tensor("b")}, {tensor("out")}};
  }

  void enqueue(Runtime& runtime, CUstream stream) const {
    custom(runtime, args_, {.stream = stream});
  }

 private:
  runtime::TensorSet tensors_;
  CustomArgs args_;
};

// An empty kernel with one pointer for an argument, launched with nothing of Kiln's in between.
class BareLaunch {
 public:
  explicit BareLaunch(const runtime::Compiler& compiler) {
    const Driver& driver = Driver::get();
    const codegen::KernelSpec spec = empty_kernel();
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    const std::string cubin = compiler.compile(emit_source(spec), nullptr).binary;
    driver.check(
        driver.cuLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "load a kernel");
    library_.reset(library, driver.cuLibraryUnload);
    driver.check(driver.cuLibraryGetKernel(&kernel, library, spec.entry_point.c_str()),
                 "load a kernel");
    driver.check(driver.cuKernelGetFunction(&function_, kernel), "load a kernel");
  }

  void enqueue(CUstream stream) const {
    void* argument = nullptr;
    void* parameter = static_cast<void*>(&argument);
    if (launch_(function_, 1, 1, 1, device::kWarpSize, 1, 1, 0, stream, &parameter, nullptr) !=
        CUDA_SUCCESS) {
      throw runtime::Error(KILN_DEVICE_ERROR, "cannot launch the empty kernel");
    }
  }

 private:
  std::shared_ptr<CUlib_st> library_;
  CUfunction function_ = nullptr;
  PFN_cuLaunchKernel_v4000 launch_ = KILN_DRIVER_FUNCTION(Driver::get(), cuLaunchKernel, 4000);
};

template <class MakeCall>
Cost warm_call(runtime::Executor& executor, Runtime& runtime, const BareLaunch& bare,
               const MakeCall& make_call, int launches, int threads) {
  std::vector<double> calls(static_cast<std::size_t>(threads) * kBatches);
  std::vector<double> bare_calls(calls.size());
  std::barrier together(threads);
  runtime::parallel_for(threads, threads, [&](std::size_t thread) {
    // A thread that fails must not leave the others waiting.
    const std::shared_ptr<void> leave(nullptr, [&](void*) { together.arrive_and_drop(); });
    const runtime::ContextScope context(Driver::get(), context_of(executor));
    const OwnedStream stream = make_stream();
    auto call = make_call();
    const auto time_batch = [&](const auto& enqueue) {
      executor.device().synchronize(stream.get());
      together.arrive_and_wait();
      return microseconds_of([&] {
               for (int i = 0; i < kCallsPerBatch; ++i) enqueue();
             }) /
             kCallsPerBatch;
    };
    for (std::size_t batch = thread * kBatches; batch < (thread + 1) * kBatches; ++batch) {
      calls[batch] = time_batch([&] { call.enqueue(runtime, stream.get()); });
      bare_calls[batch] = time_batch([&] {
        for (int i = 0; i < launches; ++i) bare.enqueue(stream.get());
      });
    }
    executor.device().synchronize(stream.get());
  });
  return {fmt::format("warm call, launches={} threads={}", launches, threads), median(calls),
          median(bare_calls)};
}

}  // namespace

std::vector<Cost> measure_first_calls(runtime::Runtime& runtime, DLDevice gpu) {
  runtime::Executor& executor = runtime.executor(gpu, nullptr);
  const runtime::ContextScope context(Driver::get(), context_of(executor));
  const runtime::TemporaryDirectory cache;
  const auto first_call = [&](std::string_view name, SmallCall::Mode mode, std::int64_t classes) {
    SmallCall call(executor.device(), mode, 2048, classes);
    Runtime fresh({.cache_dir = cache.path()});
    const double microseconds = microseconds_of([&] { call.enqueue(fresh, nullptr); });
    executor.device().synchronize(nullptr);
    const kiln_counters counters = fresh.counters();
    return Cost{fmt::format("first call, {}, per kernel (compiled={} disk_hits={})", name,
                            counters.compiled, counters.disk_hits),
                microseconds / static_cast<double>(counters.compiled + counters.disk_hits),
                std::nullopt};
  };
  using enum SmallCall::Mode;
  return {first_call("loss, first of the process", kLosses, 32000),
          first_call("loss", kLosses, 128256),
          first_call("loss and gradient", kLossesAndGradient, 128256),
          first_call("loss, prewarmed", kLosses, 128256),
          first_call("loss and gradient, prewarmed", kLossesAndGradient, 128256)};
}

std::vector<Cost> measure_warm_calls(runtime::Runtime& runtime, DLDevice gpu) {
  runtime::Executor& executor = runtime.executor(gpu, nullptr);
  const runtime::ContextScope context(Driver::get(), context_of(executor));
  const BareLaunch bare(executor.device().compiler());
  Runtime warm;
  CustomCall::declare(warm);
  std::vector<Cost> costs;
  for (const int threads : {1, 8}) {
    for (const auto mode :
         {SmallCall::Mode::kLosses, SmallCall::Mode::kMean, SmallCall::Mode::kMeanAndGradient}) {
      const auto make_call = [&] { return SmallCall(executor.device(), mode, 64, 1024); };
      costs.push_back(
          warm_call(executor, warm, bare, make_call, std::max(1, static_cast<int>(mode)), threads));
    }
    costs.push_back(
        warm_call(executor, warm, bare, [&] { return CustomCall(executor.device()); }, 1, threads));
    costs.back().name += ", of a custom operator";
  }
  return costs;
}

}  // namespace kiln::bench
