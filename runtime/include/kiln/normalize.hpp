// Generated from codegen/ops/normalize/declaration.py by `tools/dev generate`.
// The C++ form of normalize.h, which describes the arguments.
#ifndef KILN_NORMALIZE_HPP_
#define KILN_NORMALIZE_HPP_

#include <cstddef>
#include <optional>

#include "kiln/normalize.h"
#include "kiln/runtime.hpp"

namespace kiln {

enum class RowFunction {
  kSoftmax = KILN_ROW_FUNCTION_SOFTMAX,
  kLogSoftmax = KILN_ROW_FUNCTION_LOG_SOFTMAX,
  kLayerNorm = KILN_ROW_FUNCTION_LAYER_NORM,
  kRmsNorm = KILN_ROW_FUNCTION_RMS_NORM
};

struct NormalizeArgs {
  RowFunction function = RowFunction::kSoftmax;
  TensorRef input = {};
  TensorRef residual = {};
  TensorRef weight = {};
  TensorRef bias = {};
  std::optional<float> eps = {};

  TensorRef grad_output = {};
  TensorRef grad_sum = {};

  TensorRef out = {};
  TensorRef sum = {};
  TensorRef statistics = {};
  TensorRef grad_input = {};
  TensorRef grad_weight = {};
  TensorRef grad_bias = {};
};

namespace detail {

inline kiln_normalize_args to_c(const NormalizeArgs& args) {
  return {.struct_size = sizeof(kiln_normalize_args),
          .function = static_cast<kiln_row_function>(args.function),
          .input = args.input.get(),
          .residual = args.residual.get(),
          .weight = args.weight.get(),
          .bias = args.bias.get(),
          .eps = to_c(args.eps),
          .grad_output = args.grad_output.get(),
          .grad_sum = args.grad_sum.get(),
          .out = args.out.get(),
          .sum = args.sum.get(),
          .statistics = args.statistics.get(),
          .grad_input = args.grad_input.get(),
          .grad_weight = args.grad_weight.get(),
          .grad_bias = args.grad_bias.get()};
}

}  // namespace detail

inline void normalize(Runtime& runtime, const NormalizeArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_normalize, runtime, detail::to_c(args), call);
}

inline void normalize_backward(Runtime& runtime, const NormalizeArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_normalize_backward, runtime, detail::to_c(args), call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const NormalizeArgs& args,
                                   bool backward = false) {
  std::size_t bytes = {};
  detail::invoke(kiln_normalize_workspace_bytes, runtime, detail::to_c(args), backward, &bytes);
  return bytes;
}

}  // namespace kiln

#endif  // KILN_NORMALIZE_HPP_
