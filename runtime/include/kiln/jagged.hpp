// Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`.
// The C++ form of jagged.h, which describes the arguments.
#ifndef KILN_JAGGED_HPP_
#define KILN_JAGGED_HPP_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "kiln/jagged.h"
#include "kiln/jagged_arguments.hpp"
#include "kiln/losses.hpp"
#include "kiln/runtime.hpp"

namespace kiln::jagged {

struct ValidateArgs {
  JaggedRef input = {};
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

struct OffsetsArgs {
  TensorRef lengths = {};
  TensorRef offsets = {};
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

inline kiln_jagged_validate_args to_c(const ValidateArgs& args) {
  return {.struct_size = sizeof(kiln_jagged_validate_args), .input = args.input.get()};
}

inline kiln_jagged_copy_args to_c(const CopyArgs& args) {
  return {.struct_size = sizeof(kiln_jagged_copy_args),
          .input = args.input.get(),
          .padding = args.padding.get(),
          .keep_holes = args.keep_holes,
          .out = args.out.get()};
}

// The result points into temporaries, so it lasts until the end of the expression.
inline kiln_jagged_evaluate_args to_c(const EvaluateArgs& args, OperandRoom&& inputs = {},
                                      OperandRoom&& outputs = {}) {
  return {.struct_size = sizeof(kiln_jagged_evaluate_args),
          .expression = args.expression,
          .inputs = listed(args.inputs, inputs),
          .dims = {args.dims.data(), args.dims.size()},
          .keep_holes = args.keep_holes,
          .outputs = listed(args.outputs, outputs),
          .strict_subscripts = args.strict_subscripts};
}

inline kiln_jagged_reduce_args to_c(const ReduceArgs& args) {
  return {.struct_size = sizeof(kiln_jagged_reduce_args),
          .input = args.input.get(),
          .op = static_cast<kiln_reducer>(args.op),
          .dims = {args.dims.data(), args.dims.size()},
          .correction = to_c(args.correction),
          .grad_output = args.grad_output.get(),
          .out = args.out.get(),
          .indices = args.indices.get(),
          .grad_input = args.grad_input.get()};
}

inline kiln_jagged_normalize_args to_c(const NormalizeArgs& args) {
  return {.struct_size = sizeof(kiln_jagged_normalize_args),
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
          .grad_bias = args.grad_bias.get()};
}

inline kiln_jagged_offsets_args to_c(const OffsetsArgs& args) {
  return {.struct_size = sizeof(kiln_jagged_offsets_args),
          .lengths = args.lengths.get(),
          .offsets = args.offsets.get()};
}

// The result points into temporaries, so it lasts until the end of the expression.
inline kiln_jagged_loss_args to_c(const LossArgs& args,
                                  kiln_cross_entropy_args&& cross_entropy = {},
                                  kiln_linear_cross_entropy_args&& linear_cross_entropy = {}) {
  return {.struct_size = sizeof(kiln_jagged_loss_args),
          .cross_entropy = held<0>(args.loss, cross_entropy),
          .linear_cross_entropy = held<1>(args.loss, linear_cross_entropy),
          .offsets = args.offsets.get(),
          .lengths = args.lengths.get(),
          .shift = args.shift,
          .grad_segment_loss = args.grad_segment_loss.get(),
          .segment_loss = args.segment_loss.get()};
}

}  // namespace detail

inline void validate(Runtime& runtime, JaggedRef input, const Call& call = {}) {
  detail::enqueue(kiln_jagged_validate, runtime, detail::to_c(ValidateArgs{input}), call);
}

inline void copy(Runtime& runtime, const CopyArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_copy, runtime, detail::to_c(args), call);
}

inline void evaluate(Runtime& runtime, const EvaluateArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_evaluate, runtime, detail::to_c(args), call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const EvaluateArgs& args) {
  std::size_t bytes = {};
  detail::invoke(kiln_jagged_evaluate_workspace_bytes, runtime, detail::to_c(args), &bytes);
  return bytes;
}

inline void reduce(Runtime& runtime, const ReduceArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_reduce, runtime, detail::to_c(args), call);
}

inline void reduce_backward(Runtime& runtime, const ReduceArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_reduce_backward, runtime, detail::to_c(args), call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const ReduceArgs& args,
                                   bool backward = false) {
  std::size_t bytes = {};
  detail::invoke(kiln_jagged_reduce_workspace_bytes, runtime, detail::to_c(args), backward, &bytes);
  return bytes;
}

inline void normalize(Runtime& runtime, const NormalizeArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_normalize, runtime, detail::to_c(args), call);
}

inline void normalize_backward(Runtime& runtime, const NormalizeArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_normalize_backward, runtime, detail::to_c(args), call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const NormalizeArgs& args,
                                   bool backward = false) {
  std::size_t bytes = {};
  detail::invoke(kiln_jagged_normalize_workspace_bytes, runtime, detail::to_c(args), backward,
                 &bytes);
  return bytes;
}

inline void offsets(Runtime& runtime, const OffsetsArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_offsets, runtime, detail::to_c(args), call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const OffsetsArgs& args) {
  std::size_t bytes = {};
  detail::invoke(kiln_jagged_offsets_workspace_bytes, runtime, detail::to_c(args), &bytes);
  return bytes;
}

inline void loss(Runtime& runtime, const LossArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_loss, runtime, detail::to_c(args), call);
}

inline void loss_backward(Runtime& runtime, const LossArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_loss_backward, runtime, detail::to_c(args), call);
}

inline WorkspaceBytes workspace_bytes(Runtime& runtime, const LossArgs& args,
                                      bool backward = false) {
  WorkspaceBytes bytes = {};
  detail::invoke(kiln_jagged_loss_workspace_bytes, runtime, detail::to_c(args), backward,
                 &bytes.minimum, &bytes.preferred);
  return bytes;
}

}  // namespace kiln::jagged

#endif  // KILN_JAGGED_HPP_
