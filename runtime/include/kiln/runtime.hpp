// The Runtime of kiln.hpp.
#ifndef KILN_RUNTIME_HPP_
#define KILN_RUNTIME_HPP_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/arguments.hpp"
#include "kiln/losses.hpp"
#include "kiln/runtime.h"

namespace kiln {

// What it throws is dropped, as is what a progress callback throws.
using Logger = std::function<void(kiln_log_level level, const char* message)>;

// Logs to a std::shared_ptr<spdlog::logger>. As a template it uses the caller's own spdlog.
template <class Pointer>
Logger log_to(Pointer logger) {
  return [logger = std::move(logger)](kiln_log_level level, const char* message) {
    // The levels have spdlog's numbers.
    logger->log(static_cast<decltype(logger->level())>(level), "{}", message);
  };
}

// The structs below mirror those of runtime.h, which describes their fields.

struct RuntimeOptions {
  std::optional<std::string> cache_dir = {};
  std::optional<std::string> log_level = {};
  std::optional<std::string> cache_path = {};
  std::uint64_t cache_max_bytes = 0;
  std::optional<std::string> jit = {};
  std::optional<std::string> record = {};
  Logger log = {};
  std::optional<std::string> tuning = {};
  std::optional<std::string> cache_trust = {};
  std::optional<std::string> gemm = {};
  std::optional<std::string> operator_path = {};
};

struct PrewarmArgs {
  std::string manifest = {};
  std::vector<std::string> archs = {};
  std::vector<std::string> gpus = {};
  std::size_t jobs = 0;
  std::function<void(std::size_t done, std::size_t total)> progress = {};
};

namespace detail {

inline const char* to_c(const std::optional<std::string>& text) {
  return text ? text->c_str() : nullptr;
}

inline std::vector<const char*> to_c(const std::vector<std::string>& texts) {
  std::vector<const char*> list(texts.size() + 1, nullptr);
  for (std::size_t i = 0; i < texts.size(); ++i) list[i] = texts[i].c_str();
  return list;
}

// The C callback whose context is a std::function.
template <class... Values>
void call_function(void* function, Values... values) noexcept {
  try {
    (*static_cast<const std::function<void(Values...)>*>(function))(values...);
  } catch (...) {  // NOLINT(bugprone-empty-catch): it must not unwind through the library.
  }
}

// `log` stands for that of the options, and must live as long as the result is in use.
inline kiln_runtime_options to_c(const RuntimeOptions& options, Logger& log) {
  return {.struct_size = sizeof(kiln_runtime_options),
          .cache_dir = to_c(options.cache_dir),
          .log_level = to_c(options.log_level),
          .cache_path = to_c(options.cache_path),
          .cache_max_bytes = options.cache_max_bytes,
          .jit = to_c(options.jit),
          .record = to_c(options.record),
          .log = log ? &call_function<kiln_log_level, const char*> : nullptr,
          .log_context = &log,
          .tuning = to_c(options.tuning),
          .cache_trust = to_c(options.cache_trust),
          .gemm = to_c(options.gemm),
          .operator_path = to_c(options.operator_path)};
}

}  // namespace detail

// Owns the caches. Any number of threads may use one at once. Every method throws Error.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {}) {
    const auto& log = handle_.get_deleter().log = std::make_unique<Logger>(options.log);
    const kiln_runtime_options given = detail::to_c(options, *log);
    kiln_runtime* created = nullptr;
    detail::check(kiln_runtime_create(&given, &created));
    handle_.reset(created);
  }

  // Takes ownership of a runtime from the C API.
  explicit Runtime(kiln_runtime* handle) : handle_(handle) {}

  kiln_runtime* handle() const { return handle_.get(); }

  kiln_counters counters() const {
    kiln_counters counters{};
    counters.struct_size = sizeof counters;
    detail::check(kiln_get_counters(handle(), &counters));
    return counters;
  }

  // The counters in Prometheus's text format.
  std::string metrics() const {
    const char* text = nullptr;
    detail::check(kiln_get_metrics(handle(), &text));
    return text;
  }

  void prewarm(PrewarmArgs args) {
    const std::vector<const char*> archs = detail::to_c(args.archs);
    const std::vector<const char*> gpus = detail::to_c(args.gpus);
    const kiln_prewarm_args given = {
        .struct_size = sizeof given,
        .manifest = args.manifest.c_str(),
        .archs = archs.data(),
        .gpus = gpus.data(),
        .jobs = args.jobs,
        .progress = args.progress ? &detail::call_function<std::size_t, std::size_t> : nullptr,
        .progress_context = &args.progress};
    detail::check(kiln_prewarm(handle(), &given));
  }

  // Returns why tuning is not in effect, as kiln_get_tuning_notes does.
  std::string load(const std::string& manifest, DLDevice device, const Call& call = {}) {
    const kiln_call c_call = detail::to_c(call);
    detail::check(kiln_load(handle(), manifest.c_str(), device, &c_call));
    const char* notes = nullptr;
    detail::check(kiln_get_tuning_notes(handle(), &notes));
    return notes;
  }

  void wait_for_compiles() { detail::check(kiln_wait_for_compiles(handle())); }

  // Waits for the call's stream, and throws KILN_BAD_DATA if a kernel has met a bad value.
  void check_faults(DLDevice device, const Call& call = {}) {
    const kiln_call c_call = detail::to_c(call);
    detail::check(kiln_check_faults(handle(), device, &c_call, nullptr));
  }

  // The same with no wait, for what kernels have met so far.
  void poll_faults(DLDevice device, const Call& call = {}) {
    const kiln_call c_call = detail::to_c(call);
    detail::check(kiln_poll_faults(handle(), device, &c_call, nullptr));
  }

  bool stream_wait(DLDevice device, void* stream, void* other) {
    bool waited = false;
    detail::check(kiln_stream_wait(handle(), device, stream, other, &waited));
    return waited;
  }

  void cross_entropy(const CrossEntropyArgs& args, const Call& call = {}) {
    enqueue(kiln_cross_entropy, args, call);
  }

  void cross_entropy_backward(const CrossEntropyArgs& args, const Call& call = {}) {
    enqueue(kiln_cross_entropy_backward, args, call);
  }

  std::size_t cross_entropy_workspace_bytes(const CrossEntropyArgs& args) {
    const kiln_cross_entropy_args c_args = detail::to_c(args);
    std::size_t bytes = 0;
    detail::check(kiln_cross_entropy_workspace_bytes(handle(), &c_args, &bytes));
    return bytes;
  }

  void linear_cross_entropy(const LinearCrossEntropyArgs& args, const Call& call = {}) {
    enqueue(kiln_linear_cross_entropy, args, call);
  }

  void linear_cross_entropy_backward(const LinearCrossEntropyArgs& args, const Call& call = {}) {
    enqueue(kiln_linear_cross_entropy_backward, args, call);
  }

  WorkspaceBytes linear_cross_entropy_workspace_bytes(const LinearCrossEntropyArgs& args,
                                                      bool backward = false) {
    const kiln_linear_cross_entropy_args c_args = detail::to_c(args);
    WorkspaceBytes bytes;
    detail::check(kiln_linear_cross_entropy_workspace_bytes(handle(), &c_args, backward,
                                                            &bytes.minimum, &bytes.preferred));
    return bytes;
  }

  void linear_divergence(const LinearDivergenceArgs& args, const Call& call = {}) {
    enqueue(kiln_linear_divergence, args, call);
  }

  WorkspaceBytes linear_divergence_workspace_bytes(const LinearDivergenceArgs& args) {
    const kiln_linear_divergence_args c_args = detail::to_c(args);
    WorkspaceBytes bytes;
    detail::check(kiln_linear_divergence_workspace_bytes(handle(), &c_args, &bytes.minimum,
                                                         &bytes.preferred));
    return bytes;
  }

 private:
  struct Destroy {
    std::unique_ptr<Logger> log;  // Here, so that it outlives the runtime in an assignment too.

    void operator()(kiln_runtime* runtime) const { kiln_runtime_destroy(runtime); }
  };

  template <class Function, class Args>
  void enqueue(Function function, const Args& args, const Call& call) {
    const auto c_args = detail::to_c(args);
    const kiln_call c_call = detail::to_c(call);
    detail::check(function(handle(), &c_args, &c_call));
  }

  std::unique_ptr<kiln_runtime, Destroy> handle_;
};

namespace detail {

template <class Function, class Args, class... Rest>
void invoke(Function function, Runtime& runtime, const Args& args, Rest... rest) {
  check(function(runtime.handle(), &args, rest...));
}

template <class Function, class Args>
void enqueue(Function function, Runtime& runtime, const Args& args, const Call& call) {
  const kiln_call c_call = to_c(call);
  detail::invoke(function, runtime, args, &c_call);
}

}  // namespace detail
}  // namespace kiln

#endif  // KILN_RUNTIME_HPP_
