// Kiln's C++ API: the C API of kiln.h with ownership, optionals and exceptions. It is all in this
// header, so a program and the library need not share a compiler or a standard library.
#ifndef KILN_HPP_
#define KILN_HPP_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kiln.h"

namespace kiln {

class Error : public std::runtime_error {
 public:
  Error(kiln_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  kiln_status status() const { return status_; }

 private:
  kiln_status status_;
};

inline constexpr DLDataType kFloat16 = {kDLFloat, 16, 1};
inline constexpr DLDataType kBFloat16 = {kDLBfloat, 16, 1};
inline constexpr DLDataType kFloat32 = {kDLFloat, 32, 1};
inline constexpr DLDataType kInt32 = {kDLInt, 32, 1};
inline constexpr DLDataType kInt64 = {kDLInt, 64, 1};

inline constexpr DLDevice kHost = {kDLCPU, 0};
constexpr DLDevice gpu(int ordinal = 0) { return {kDLCUDA, ordinal}; }

// A view of memory that someone else owns. Strides count elements; none means contiguous.
class Tensor {
 public:
  Tensor(const void* data, DLDevice device, DLDataType dtype, std::vector<std::int64_t> shape,
         std::vector<std::int64_t> strides = {})
      : shape_(std::move(shape)),
        strides_(std::move(strides)),
        view_{const_cast<void*>(data),
              device,
              static_cast<int>(shape_.size()),
              dtype,
              shape_.data(),
              strides_.empty() ? nullptr : strides_.data(),
              0} {
    if (!strides_.empty() && strides_.size() != shape_.size()) {
      throw Error(KILN_INVALID_ARGUMENT,
                  "a tensor must have as many strides as dimensions, or none");
    }
  }

  // A moved vector keeps its storage, so only a copy has to point the view anew.
  Tensor(const Tensor& other)
      : Tensor(other.view_.data, other.view_.device, other.view_.dtype, other.shape_,
               other.strides_) {}
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor& operator=(Tensor&&) noexcept = default;
  ~Tensor() = default;

  const DLTensor& dlpack() const { return view_; }

 private:
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  DLTensor view_;
};

// An argument that is a Tensor, a DLTensor or absent. It refers to them, so it takes no temporary.
class TensorRef {
 public:
  TensorRef() = default;
  TensorRef(const DLTensor* tensor) : tensor_(tensor) {}
  TensorRef(const DLTensor& tensor) : tensor_(&tensor) {}
  TensorRef(const Tensor& tensor) : tensor_(&tensor.dlpack()) {}
  TensorRef(const DLTensor&&) = delete;
  TensorRef(const Tensor&&) = delete;

  const DLTensor* get() const { return tensor_; }

 private:
  const DLTensor* tensor_ = nullptr;
};

// An argument that is a float, an fp32 tensor on the device or absent.
class Scalar {
 public:
  Scalar() = default;
  Scalar(float value) : value_(value) {}
  Scalar(TensorRef tensor) : tensor_(tensor) {}
  Scalar(const DLTensor& tensor) : tensor_(tensor) {}
  Scalar(const Tensor& tensor) : tensor_(tensor) {}
  Scalar(const DLTensor&&) = delete;
  Scalar(const Tensor&&) = delete;

  kiln_scalar get() const { return {value_ ? &*value_ : nullptr, tensor_.get()}; }

 private:
  std::optional<float> value_;
  TensorRef tensor_;
};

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

// The structs below mirror those of kiln.h, which describes their fields.

struct RuntimeOptions {
  std::optional<std::string> cache_dir = {};
  std::optional<std::string> log_level = {};
  std::optional<std::string> cache_path = {};
  std::uint64_t cache_max_bytes = 0;
  std::optional<std::string> jit = {};
  std::optional<std::string> record = {};
  Logger log = {};
};

struct PrewarmArgs {
  std::string manifest = {};
  std::vector<std::string> archs = {};
  std::vector<std::string> gpus = {};
  std::size_t jobs = 0;
  std::function<void(std::size_t done, std::size_t total)> progress = {};
};

struct Call {
  void* stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  TensorRef status = {};
};

enum class Reduction {
  kMean = KILN_REDUCTION_MEAN,
  kSum = KILN_REDUCTION_SUM,
  kNone = KILN_REDUCTION_NONE
};

struct CrossEntropyArgs {
  TensorRef logits = {};
  TensorRef target = {};
  TensorRef weight = {};
  TensorRef target_logit = {};
  TensorRef given_classes = {};

  Reduction reduction = Reduction::kMean;
  std::optional<std::int64_t> ignore_index = {};
  std::optional<float> label_smoothing = {};
  std::optional<float> softcap = {};
  Scalar temperature = {};
  std::optional<float> z_loss = {};
  std::optional<std::int64_t> valid_classes = {};
  Scalar divisor = {};
  Scalar grad_output = {};
  bool batch_invariant = false;

  TensorRef loss = {};
  TensorRef grad_logits = {};
  TensorRef lse = {};
  TensorRef statistics = {};
  TensorRef entropy = {};
  TensorRef argmax = {};
  TensorRef rank = {};
  TensorRef top_classes = {};
  TensorRef top_log_probs = {};
  TensorRef given_log_probs = {};
};

enum class AccPolicy {
  kAuto = KILN_ACC_AUTO,
  kAccurate = KILN_ACC_ACCURATE,
  kBalanced = KILN_ACC_BALANCED,
  kCompact = KILN_ACC_COMPACT
};

struct LinearCrossEntropyArgs {
  TensorRef input = {};
  TensorRef linear_weight = {};
  TensorRef linear_bias = {};
  TensorRef target = {};
  TensorRef weight = {};
  TensorRef given_classes = {};

  Reduction reduction = Reduction::kMean;
  std::optional<std::int64_t> ignore_index = {};
  std::optional<float> label_smoothing = {};
  std::optional<float> softcap = {};
  Scalar temperature = {};
  std::optional<float> z_loss = {};
  std::optional<std::int64_t> valid_classes = {};
  Scalar divisor = {};
  std::int64_t shift = 0;
  bool token_scaling = false;
  bool batch_invariant = false;

  Scalar grad_output = {};
  Scalar grad_lse = {};
  Scalar grad_entropy = {};
  bool accumulate = false;

  std::int64_t batch_chunk_size = 0;
  AccPolicy acc_policy = AccPolicy::kAuto;
  std::optional<DLDataType> acc_dtype = {};

  TensorRef loss = {};
  TensorRef grad_input = {};
  TensorRef grad_linear_weight = {};
  TensorRef grad_linear_bias = {};
  TensorRef lse = {};
  TensorRef statistics = {};
  TensorRef entropy = {};
  TensorRef argmax = {};
  TensorRef accuracy = {};
  TensorRef rank = {};
  TensorRef top_classes = {};
  TensorRef top_log_probs = {};
  TensorRef given_log_probs = {};
};

struct WorkspaceBytes {
  std::size_t minimum = 0;
  std::size_t preferred = 0;
};

namespace detail {

inline void check(kiln_status status) {
  if (status != KILN_OK) throw Error(status, kiln_last_error());
}

template <class T>
const T* to_c(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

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

inline kiln_call to_c(const Call& call) {
  return {sizeof(kiln_call), call.stream, call.workspace, call.workspace_bytes, call.status.get()};
}

inline kiln_cross_entropy_args to_c(const CrossEntropyArgs& args) {
  return {.struct_size = sizeof(kiln_cross_entropy_args),
          .logits = args.logits.get(),
          .target = args.target.get(),
          .weight = args.weight.get(),
          .target_logit = args.target_logit.get(),
          .given_classes = args.given_classes.get(),
          .reduction = static_cast<kiln_reduction>(args.reduction),
          .ignore_index = to_c(args.ignore_index),
          .label_smoothing = to_c(args.label_smoothing),
          .softcap = to_c(args.softcap),
          .temperature = args.temperature.get(),
          .z_loss = to_c(args.z_loss),
          .valid_classes = to_c(args.valid_classes),
          .divisor = args.divisor.get(),
          .grad_output = args.grad_output.get(),
          .batch_invariant = args.batch_invariant,
          .loss = args.loss.get(),
          .grad_logits = args.grad_logits.get(),
          .lse = args.lse.get(),
          .statistics = args.statistics.get(),
          .entropy = args.entropy.get(),
          .argmax = args.argmax.get(),
          .rank = args.rank.get(),
          .top_classes = args.top_classes.get(),
          .top_log_probs = args.top_log_probs.get(),
          .given_log_probs = args.given_log_probs.get()};
}

inline kiln_linear_cross_entropy_args to_c(const LinearCrossEntropyArgs& args) {
  return {.struct_size = sizeof(kiln_linear_cross_entropy_args),
          .input = args.input.get(),
          .linear_weight = args.linear_weight.get(),
          .linear_bias = args.linear_bias.get(),
          .target = args.target.get(),
          .weight = args.weight.get(),
          .given_classes = args.given_classes.get(),
          .reduction = static_cast<kiln_reduction>(args.reduction),
          .ignore_index = to_c(args.ignore_index),
          .label_smoothing = to_c(args.label_smoothing),
          .softcap = to_c(args.softcap),
          .temperature = args.temperature.get(),
          .z_loss = to_c(args.z_loss),
          .valid_classes = to_c(args.valid_classes),
          .divisor = args.divisor.get(),
          .shift = args.shift,
          .token_scaling = args.token_scaling,
          .batch_invariant = args.batch_invariant,
          .grad_output = args.grad_output.get(),
          .grad_lse = args.grad_lse.get(),
          .grad_entropy = args.grad_entropy.get(),
          .accumulate = args.accumulate,
          .batch_chunk_size = args.batch_chunk_size,
          .acc_policy = static_cast<kiln_acc_policy>(args.acc_policy),
          .acc_dtype = to_c(args.acc_dtype),
          .loss = args.loss.get(),
          .grad_input = args.grad_input.get(),
          .grad_linear_weight = args.grad_linear_weight.get(),
          .grad_linear_bias = args.grad_linear_bias.get(),
          .lse = args.lse.get(),
          .statistics = args.statistics.get(),
          .entropy = args.entropy.get(),
          .argmax = args.argmax.get(),
          .accuracy = args.accuracy.get(),
          .rank = args.rank.get(),
          .top_classes = args.top_classes.get(),
          .top_log_probs = args.top_log_probs.get(),
          .given_log_probs = args.given_log_probs.get()};
}

}  // namespace detail

// Owns the caches. Any number of threads may use one at once. Every method throws Error.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {}) {
    const auto& log = handle_.get_deleter().log = std::make_unique<Logger>(options.log);
    const kiln_runtime_options given = {
        .struct_size = sizeof given,
        .cache_dir = detail::to_c(options.cache_dir),
        .log_level = detail::to_c(options.log_level),
        .cache_path = detail::to_c(options.cache_path),
        .cache_max_bytes = options.cache_max_bytes,
        .jit = detail::to_c(options.jit),
        .record = detail::to_c(options.record),
        .log = *log ? &detail::call_function<kiln_log_level, const char*> : nullptr,
        .log_context = log.get()};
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

  void load(const std::string& manifest, DLDevice device, const Call& call = {}) {
    const kiln_call c_call = detail::to_c(call);
    detail::check(kiln_load(handle(), manifest.c_str(), device, &c_call));
  }

  void wait_for_compiles() { detail::check(kiln_wait_for_compiles(handle())); }

  // Waits for the call's stream, and throws KILN_BAD_DATA if a kernel has met a bad value.
  void check_faults(DLDevice device, const Call& call = {}) {
    const kiln_call c_call = detail::to_c(call);
    detail::check(kiln_check_faults(handle(), device, &c_call, nullptr));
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

}  // namespace kiln

#endif  // KILN_HPP_
