// A server that scores batches of any size on several threads, and never compiles.
//
//   KILN_CACHE_DIR=kernels kiln prewarm manifest.jsonl --arch host
//   KILN_CACHE_PATH=kernels ./serve manifest.jsonl
//
// Its tensors are on the host, so that it runs anywhere. On a GPU they would be device memory on
// kiln::gpu(), and each thread would pass its stream in the call.
#include <cmath>
#include <cstdint>
#include <future>
#include <iostream>
#include <kiln.hpp>
#include <stdexcept>
#include <vector>

namespace {

constexpr std::int64_t kClasses = 256;

// Each row's loss. Any number of threads may share the runtime.
std::vector<float> score(kiln::Runtime& runtime, const std::vector<float>& logits,
                         const std::vector<std::int64_t>& tokens) {
  const auto rows = static_cast<std::int64_t>(tokens.size());
  std::vector<float> losses(rows);
  const kiln::Tensor input(logits.data(), kiln::kHost, kiln::kFloat32, {rows, kClasses});
  const kiln::Tensor target(tokens.data(), kiln::kHost, kiln::kInt64, {rows});
  const kiln::Tensor output(losses.data(), kiln::kHost, kiln::kFloat32, {rows});
  runtime.cross_entropy(
      {.logits = input, .target = target, .reduction = kiln::Reduction::kNone, .loss = output});
  return losses;
}

// The model finds every token equally likely, so each loss is known.
void serve_requests(kiln::Runtime& runtime, std::int64_t first_size) {
  for (std::int64_t rows = first_size; rows < 2000; rows *= 2) {
    const std::vector<float> logits(rows * kClasses, 1.0F);
    for (const float loss : score(runtime, logits, std::vector<std::int64_t>(rows, 7))) {
      if (!(std::abs(loss - std::log(kClasses)) < 1e-5)) throw std::runtime_error("a wrong loss");
    }
  }
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) throw std::runtime_error("usage: serve MANIFEST");
  kiln::Runtime runtime({.jit = "off", .log = [](kiln_log_level, const char* message) {
                           std::cerr << "kiln: " << message << '\n';
                         }});
  runtime.load(words[1], kiln::kHost);  // A missing kernel shows now, and not under traffic.

  std::vector<std::future<void>> threads;
  for (const std::int64_t first_size : {1, 3, 5, 7}) {
    threads.push_back(
        std::async(std::launch::async, serve_requests, std::ref(runtime), first_size));
  }
  for (std::future<void>& thread : threads) thread.get();
  std::cout << runtime.metrics();
} catch (const std::exception& error) {
  std::cerr << "serve: " << error.what() << '\n';
  return 1;
}
