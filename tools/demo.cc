// Computes a loss and its gradient, checks them, and shows each level of the cache at work.
#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>

#include "kiln.hpp"
#include "runtime/registry/tensor_set.h"
#include "runtime/support/files.h"
#include "tests/ops/cross_entropy/reference.h"
#include "tools/cli/common.h"

namespace kiln {
namespace {

using codegen::DType;

constexpr std::int64_t kRows = 16;
constexpr std::int64_t kClasses = 50257;
constexpr double kTolerance = 1e-5;

// Kiln works on its caller's memory. The demo borrows some from the device that it runs on.
template <class T>
const DLTensor* upload(runtime::Device& device, runtime::TensorSet& tensors, const char* name,
                       DType dtype, const std::vector<std::int64_t>& shape,
                       const std::vector<T>& values) {
  const DLTensor* tensor = tensors.output(name, dtype, shape);
  device.copy(tensor->data, values.data(), values.size() * sizeof(T), nullptr);
  device.synchronize(nullptr);
  return tensor;
}

double relative_error(runtime::Device& device, TensorRef tensor, const std::vector<double>& exact) {
  std::vector<float> values(exact.size());
  device.copy(values.data(), tensor.get()->data, values.size() * sizeof(float), nullptr);
  device.synchronize(nullptr);
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    difference += std::pow(values[i] - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  return std::sqrt(difference / size);
}

void show_call(const char* title, Runtime& runtime, const CrossEntropyArgs& args) {
  const kiln_counters before = runtime.counters();
  const auto start = std::chrono::steady_clock::now();
  runtime.cross_entropy(args);
  runtime.check_faults(args.logits.get()->device);
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;
  const kiln_counters after = runtime.counters();
  fmt::print("  {:<38}{:>9.2f} ms   kernels: {} compiled, {} from disk\n", title, elapsed.count(),
             after.compiled - before.compiled, after.disk_hits - before.disk_hits);
}

bool demo() {
  std::mt19937 random(std::random_device{}());
  std::vector<float> logits(kRows * kClasses);
  std::vector<std::int64_t> target(kRows);
  for (float& logit : logits) logit = std::normal_distribution<float>(0, 3)(random);
  for (std::int64_t& index : target)
    index = std::uniform_int_distribution<std::int64_t>(0, kClasses - 1)(random);

  runtime::Runtime lender({});
  runtime::Device& device = cli::open_device(lender, "auto").device();
  runtime::TensorSet tensors(device);
  const CrossEntropyArgs args{
      .logits = upload(device, tensors, "logits", DType::kFloat32, {kRows, kClasses}, logits),
      .target = upload(device, tensors, "target", DType::kInt64, {kRows}, target),
      .loss = tensors.output("loss", DType::kFloat32, {}),
      .grad_logits = tensors.output("grad_logits", DType::kFloat32, {kRows, kClasses})};

  fmt::print("Cross entropy of {} x {} random logits, with its gradient, on {} ({})\n", kRows,
             kClasses, cli::device_name(device.id()), device.name());
  const runtime::TemporaryDirectory cache;
  Runtime first({.cache_dir = cache.path()});
  show_call("first call, empty cache", first, args);
  show_call("second call, hits the memory cache", first, args);
  Runtime second({.cache_dir = cache.path()});
  show_call("new runtime, hits the disk cache", second, args);

  const auto exact = reference::cross_entropy({.rows = kRows,
                                               .classes = kClasses,
                                               .logits = {logits.begin(), logits.end()},
                                               .target = target});
  const double loss_error = relative_error(device, args.loss, {exact.loss});
  const double grad_error = relative_error(device, args.grad_logits, exact.grad);
  const bool agrees = loss_error <= kTolerance && grad_error <= kTolerance;
  fmt::print(
      "The float64 reference gives a loss of {:.6f}. Kiln's relative error is {:.1e} in the loss "
      "and {:.1e} in the gradient: {}\n",
      exact.loss, loss_error, grad_error, agrees ? "they agree" : "WRONG");
  return agrees;
}

}  // namespace
}  // namespace kiln

int main() {
  try {
    return kiln::demo() ? 0 : 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "demo: error: {}\n", error.what());
    return 1;
  }
}
