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

inline void scale(Runtime& runtime, const ScaleArgs& args, const Call& call = {}) {
  const kiln_scale_args c_args = {.struct_size = sizeof c_args,
                                  .input = args.input.get(),
                                  .factor = args.factor.get(),
                                  .out = args.out.get()};
  const kiln_call c_call = detail::to_c(call);
  detail::check(kiln_scale(runtime.handle(), &c_args, &c_call));
}

}  // namespace kiln

#endif  // KILN_SCALE_HPP_
