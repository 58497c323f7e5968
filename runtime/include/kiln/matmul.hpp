// Generated from codegen/ops/jagged_matmul/declaration.py by `tools/dev generate`.
// The C++ form of matmul.h, which describes the arguments.
#ifndef KILN_MATMUL_HPP_
#define KILN_MATMUL_HPP_

#include <cstddef>

#include "kiln/jagged.hpp"
#include "kiln/matmul.h"
#include "kiln/runtime.hpp"

namespace kiln::jagged {

struct MatmulArgs {
  JaggedRef input = {};
  JaggedRef other = {};
  bool transpose_input = false;
  bool transpose_other = false;
  TensorRef bias = {};
  JaggedRef grad_output = {};

  JaggedRef out = {};
  JaggedRef grad_input = {};
  JaggedRef grad_other = {};
  TensorRef grad_bias = {};

  bool allow_tf32 = false;
};

namespace detail {

inline kiln_jagged_matmul_args to_c(const MatmulArgs& args) {
  return {.struct_size = sizeof(kiln_jagged_matmul_args),
          .input = args.input.get(),
          .other = args.other.get(),
          .transpose_input = args.transpose_input,
          .transpose_other = args.transpose_other,
          .bias = args.bias.get(),
          .grad_output = args.grad_output.get(),
          .out = args.out.get(),
          .grad_input = args.grad_input.get(),
          .grad_other = args.grad_other.get(),
          .grad_bias = args.grad_bias.get(),
          .allow_tf32 = args.allow_tf32};
}

}  // namespace detail

inline void matmul(Runtime& runtime, const MatmulArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_matmul, runtime, detail::to_c(args), call);
}

inline void matmul_backward(Runtime& runtime, const MatmulArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_matmul_backward, runtime, detail::to_c(args), call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const MatmulArgs& args,
                                   bool backward = false) {
  std::size_t bytes = {};
  detail::invoke(kiln_jagged_matmul_workspace_bytes, runtime, detail::to_c(args), backward, &bytes);
  return bytes;
}

}  // namespace kiln::jagged

#endif  // KILN_MATMUL_HPP_
