// Generated from codegen/ops/scale/declaration.py by `tools/dev generate`.
// The C++ form of scale.h, which describes the arguments.
#ifndef KILN_SCALE_HPP_
#define KILN_SCALE_HPP_

#include "kiln/runtime.hpp"
#include "kiln/scale.h"

namespace kiln {

struct ScaleArgs {
  TensorRef input = {};
  Scalar factor = {};
  TensorRef out = {};
};

namespace detail {

inline kiln_scale_args to_c(const ScaleArgs& args) {
  return {.struct_size = sizeof(kiln_scale_args),
          .input = args.input.get(),
          .factor = args.factor.get(),
          .out = args.out.get()};
}

}  // namespace detail

inline void scale(Runtime& runtime, const ScaleArgs& args, const Call& call = {}) {
  detail::enqueue(kiln_scale, runtime, detail::to_c(args), call);
}

}  // namespace kiln

#endif  // KILN_SCALE_HPP_
