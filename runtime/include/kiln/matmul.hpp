// Products of jagged tensors. The arguments mirror those of matmul.h, which describes them.
#ifndef KILN_MATMUL_HPP_
#define KILN_MATMUL_HPP_

#include <cstddef>

#include "kiln/jagged.hpp"
#include "kiln/matmul.h"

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
};

namespace detail {

template <class Use>
void with_c(Tag /*tag*/, const MatmulArgs& args, const Use& use) {
  use(kiln_jagged_matmul_args{.struct_size = sizeof(kiln_jagged_matmul_args),
                              .input = args.input.get(),
                              .other = args.other.get(),
                              .transpose_input = args.transpose_input,
                              .transpose_other = args.transpose_other,
                              .bias = args.bias.get(),
                              .grad_output = args.grad_output.get(),
                              .out = args.out.get(),
                              .grad_input = args.grad_input.get(),
                              .grad_other = args.grad_other.get(),
                              .grad_bias = args.grad_bias.get()});
}

}  // namespace detail

inline void matmul(Runtime& runtime, const MatmulArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_matmul, runtime, args, call);
}

inline void matmul_backward(Runtime& runtime, const MatmulArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_jagged_matmul_backward, runtime, args, call);
}

inline std::size_t workspace_bytes(Runtime& runtime, const MatmulArgs& args,
                                   bool backward = false) {
  return detail::measure(kiln_jagged_matmul_workspace_bytes, runtime, args, backward);
}

}  // namespace kiln::jagged

#endif  // KILN_MATMUL_HPP_
