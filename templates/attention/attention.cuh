// An attention kernel: a pass, on one of two drivers.
#pragma once

#include "templates/attention/backward.cuh"
#include "templates/attention/forward.cuh"
#include "templates/attention/portable_driver.cuh"
#include "templates/attention/warpgroup_driver.cuh"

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
