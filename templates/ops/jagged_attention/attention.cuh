// FlashAttention over variable-length (jagged) sequences, with FlexAttention's score_mod and
// mask_mod. For each segment and head:
//
//   out = softmax(mask(score_mod(scale * Q K^T))) V
//
// Q is [query rows, query heads, kHeadSize], K is [key rows, key heads, kHeadSize], and V is the
// same with kValueSize. Scores exist only in registers, one tile at a time.
//
// A kernel is a *pass*, which is one warp's arithmetic (forward.cuh, backward.cuh), run by a
// *driver*, which schedules tiles, loads them and issues the GEMMs (warpgroup_driver.cuh,
// portable_driver.cuh). arguments.h lists the operands that each pass keeps resident and those that
// it streams.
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
