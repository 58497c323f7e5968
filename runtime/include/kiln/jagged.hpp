// The operators on jagged tensors. Their arguments mirror those of jagged.h, which describes them.
#ifndef KILN_JAGGED_HPP_
#define KILN_JAGGED_HPP_

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "kiln/jagged.h"
#include "kiln/jagged_tensor.hpp"
#include "kiln/runtime.hpp"

namespace kiln::jagged {

using Dims = std::vector<std::int64_t>;

// A real, an integer or absent.
class Number {
 public:
  Number() = default;
  Number(std::floating_point auto real) : value_(static_cast<double>(real)) {}
  Number(std::integral auto integer) : value_(static_cast<std::int64_t>(integer)) {}

  kiln_number get() const {
    return {std::get_if<double>(&value_), std::get_if<std::int64_t>(&value_)};
  }

 private:
  std::variant<std::monostate, double, std::int64_t> value_;
};

class Operand {
 public:
  Operand(const char* name, JaggedRef tensor) : name_(name), tensor_(tensor) {}
  Operand(const char* name, Number number) : name_(name), number_(number) {}

  kiln_operand get() const { return {name_, tensor_.get(), number_.get()}; }

 private:
  const char* name_;
  JaggedRef tensor_;
  Number number_;
};

struct OffsetsArgs {
  TensorRef lengths = {};
  TensorRef offsets = {};
};

struct CopyArgs {
  JaggedRef input = {};
  Number padding = {};
  bool keep_holes = false;
  JaggedRef out = {};
};

struct EvaluateArgs {
  const char* expression = nullptr;
  std::vector<Operand> inputs = {};
  Dims dims = {};
  bool keep_holes = false;
  std::vector<Operand> outputs = {};
  bool strict_subscripts = false;
};

enum class Reducer {
  kSum = KILN_REDUCER_SUM,
  kMean = KILN_REDUCER_MEAN,
  kVar = KILN_REDUCER_VAR,
  kProd = KILN_REDUCER_PROD,
  kMin = KILN_REDUCER_MIN,
  kMax = KILN_REDUCER_MAX,
  kAny = KILN_REDUCER_ANY,
  kAll = KILN_REDUCER_ALL
};

struct ReduceArgs {
  JaggedRef input = {};
  Reducer op = Reducer::kSum;
  Dims dims = {};
  std::optional<double> correction = {};
  JaggedRef grad_output = {};

  JaggedRef out = {};
  JaggedRef indices = {};
  JaggedRef grad_input = {};
};

enum class Normalizer {
  kSoftmax = KILN_NORMALIZER_SOFTMAX,
  kLogSoftmax = KILN_NORMALIZER_LOG_SOFTMAX,
  kLayerNorm = KILN_NORMALIZER_LAYER_NORM,
  kRmsNorm = KILN_NORMALIZER_RMS_NORM
};

struct NormalizeArgs {
  JaggedRef input = {};
  Normalizer op = Normalizer::kSoftmax;
  Dims dims = {};
  TensorRef weight = {};
  TensorRef bias = {};
  std::optional<double> eps = {};
  JaggedRef grad_output = {};

  JaggedRef out = {};
  JaggedRef mean = {};
  JaggedRef rstd = {};
  JaggedRef grad_input = {};
  TensorRef grad_weight = {};
  TensorRef grad_bias = {};
};

struct LossArgs {
  std::variant<CrossEntropyArgs, LinearCrossEntropyArgs> loss = {};
  TensorRef offsets = {};
  TensorRef lengths = {};
  std::int64_t shift = 0;
  TensorRef grad_segment_loss = {};
  TensorRef segment_loss = {};
};

namespace detail {

using kiln::detail::check;
using kiln::detail::to_c;

using OperandRoom = std::array<kiln_operand, KILN_MAX_OPERANDS>;

// The library refuses a longer list by its count, before it reads any of it.
inline kiln_operands listed(const std::vector<Operand>& operands, OperandRoom& room) {
  for (std::size_t i = 0; i < operands.size() && i < room.size(); ++i) room[i] = operands[i].get();
  return {room.data(), operands.size()};
}

// It lets invoke() find the overloads of with_c() in later headers.
struct Tag {};

// Each of these calls use(the C struct), which may point to the function's own locals.
template <class Use>
void with_c(Tag /*tag*/, const OffsetsArgs& args, const Use& use) {
  use(kiln_jagged_offsets_args{sizeof(kiln_jagged_offsets_args), args.lengths.get(),
                               args.offsets.get()});
}

template <class Use>
void with_c(Tag /*tag*/, JaggedRef input, const Use& use) {
  use(kiln_jagged_validate_args{sizeof(kiln_jagged_validate_args), input.get()});
}

template <class Use>
void with_c(Tag /*tag*/, const CopyArgs& args, const Use& use) {
  use(kiln_jagged_copy_args{sizeof(kiln_jagged_copy_args), args.input.get(), args.padding.get(),
                            args.keep_holes, args.out.get()});
}

template <class Use>
void with_c(Tag /*tag*/, const EvaluateArgs& args, const Use& use) {
  OperandRoom inputs;
  OperandRoom outputs;
  use(kiln_jagged_evaluate_args{sizeof(kiln_jagged_evaluate_args),
                                args.expression,
                                listed(args.inputs, inputs),
                                {args.dims.data(), args.dims.size()},
                                args.keep_holes,
                                listed(args.outputs, outputs),
                                args.strict_subscripts});
}

template <class Use>
void with_c(Tag /*tag*/, const ReduceArgs& args, const Use& use) {
  use(kiln_jagged_reduce_args{.struct_size = sizeof(kiln_jagged_reduce_args),
                              .input = args.input.get(),
                              .op = static_cast<kiln_reducer>(args.op),
                              .dims = {args.dims.data(), args.dims.size()},
                              .correction = to_c(args.correction),
                              .grad_output = args.grad_output.get(),
                              .out = args.out.get(),
                              .indices = args.indices.get(),
                              .grad_input = args.grad_input.get()});
}

template <class Use>
void with_c(Tag /*tag*/, const NormalizeArgs& args, const Use& use) {
  use(kiln_jagged_normalize_args{.struct_size = sizeof(kiln_jagged_normalize_args),
                                 .input = args.input.get(),
                                 .op = static_cast<kiln_normalizer>(args.op),
                                 .dims = {args.dims.data(), args.dims.size()},
                                 .weight = args.weight.get(),
                                 .bias = args.bias.get(),
                                 .eps = to_c(args.eps),
                                 .grad_output = args.grad_output.get(),
                                 .out = args.out.get(),
                                 .mean = args.mean.get(),
                                 .rstd = args.rstd.get(),
                                 .grad_input = args.grad_input.get(),
                                 .grad_weight = args.grad_weight.get(),
                                 .grad_bias = args.grad_bias.get()});
}

template <class Use>
void with_c(Tag /*tag*/, const LossArgs& args, const Use& use) {
  const auto use_with = [&](const kiln_cross_entropy_args* plain,
                            const kiln_linear_cross_entropy_args* linear) {
    use(kiln_jagged_loss_args{sizeof(kiln_jagged_loss_args), plain, linear, args.offsets.get(),
                              args.lengths.get(), args.shift, args.grad_segment_loss.get(),
                              args.segment_loss.get()});
  };
  if (const auto* plain = std::get_if<CrossEntropyArgs>(&args.loss)) {
    const kiln_cross_entropy_args loss = to_c(*plain);
    use_with(&loss, nullptr);
  } else {
    const kiln_linear_cross_entropy_args loss = to_c(std::get<LinearCrossEntropyArgs>(args.loss));
    use_with(nullptr, &loss);
  }
}

template <class Function, class Args, class... Rest>
void invoke(Function function, Runtime& runtime, const Args& args, Rest... rest) {
  with_c(Tag{}, args,
         [&](const auto& c_args) { check(function(runtime.handle(), &c_args, rest...)); });
}

template <class Function, class Args>
void enqueue(Function function, Runtime& runtime, const Args& args, const Call& call) {
  const kiln_call c_call = to_c(call);
  invoke(function, runtime, args, &c_call);
}

template <class Function, class Args, class... Direction>
std::size_t measure(Function function, Runtime& runtime, const Args& args, Direction... backward) {
  std::size_t bytes = 0;
  invoke(function, runtime, args, backward..., &bytes);
  return bytes;
}

}  // namespace detail

inline void validate(Runtime& runtime, JaggedRef input, const Call& call = {}) {
  detail::enqueue(kiln_jagged_validate, runtime, input, call);
}

inline void offsets(Runtime& runtime, const OffsetsArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_offsets, runtime, args, call);
}

inline void copy(Runtime& runtime, const CopyArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_copy, runtime, args, call);
}

inline void evaluate(Runtime& runtime, const EvaluateArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_evaluate, runtime, args, call);
}

inline void reduce(Runtime& runtime, const ReduceArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_reduce, runtime, args, call);
}

inline void reduce_backward(Runtime& runtime, const ReduceArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_reduce_backward, runtime, args, call);
}

inline void normalize(Runtime& runtime, const NormalizeArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_normalize, runtime, args, call);
}

inline void normalize_backward(Runtime& runtime, const NormalizeArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_normalize_backward, runtime, args, call);
}

inline void loss(Runtime& runtime, const LossArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_loss, runtime, args, call);
}

inline void loss_backward(Runtime& runtime, const LossArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_loss_backward, runtime, args, call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const OffsetsArgs& args) {
  return detail::measure(kiln_jagged_offsets_workspace_bytes, runtime, args);
}

inline std::size_t workspace_bytes(Runtime& runtime, const EvaluateArgs& args) {
  return detail::measure(kiln_jagged_evaluate_workspace_bytes, runtime, args);
}

inline std::size_t workspace_bytes(Runtime& runtime, const ReduceArgs& args,
                                   bool backward = false) {
  return detail::measure(kiln_jagged_reduce_workspace_bytes, runtime, args, backward);
}

inline std::size_t workspace_bytes(Runtime& runtime, const NormalizeArgs& args,
                                   bool backward = false) {
  return detail::measure(kiln_jagged_normalize_workspace_bytes, runtime, args, backward);
}

inline WorkspaceBytes workspace_bytes(Runtime& runtime, const LossArgs& args,
                                      bool backward = false) {
  WorkspaceBytes bytes;
  detail::invoke(kiln_jagged_loss_workspace_bytes, runtime, args, backward, &bytes.minimum,
                 &bytes.preferred);
  return bytes;
}

}  // namespace kiln::jagged

#endif  // KILN_JAGGED_HPP_
