// An attention kernel: a pass, on one of two drivers.
#pragma once

#include "templates/ops/jagged_attention/backward.cuh"
#include "templates/ops/jagged_attention/forward.cuh"
#include "templates/ops/jagged_attention/portable_driver.cuh"
#include "templates/ops/jagged_attention/warpgroup_driver.cuh"

namespace kiln::device {

template <class Spec, class Pass>
struct Attention {
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if constexpr (Spec::kWarpgroups) {
      WarpgroupDriver<Spec, Pass>::run(arguments);
    } else {
      PortableDriver<Spec, Pass>::run(arguments);
    }
  }
};

template <class Spec>
using ForwardAttention = Attention<Spec, ForwardPass<Spec>>;

template <class Spec>
using BackwardAttention = Attention<Spec, BackwardPass<Spec>>;

}  // namespace kiln::device
