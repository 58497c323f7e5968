// Persistent tiled GEMM with a fused epilogue:
//
//   C[M, N] = A[M, K] * B[N, K]^T, accumulated in fp32
//
// Each block loops over output tiles of kTileRows x kTileColumns (tile_schedule.cuh) and hands the
// accumulators to the epilogue (fragment.cuh). There are two main loops:
//
//   warpgroup_loop.cuh  Hopper, 16-bit operands: TMA and wgmma, with warp specialisation
//   portable_loop.cuh   any GPU: cp.async with ldmatrix and mma, or with FMAs for fp32
//
// Where cuBLAS does the multiplying, epilogue_alone.cuh takes the place of both.
#pragma once

#include "templates/gemm/epilogue_alone.cuh"
#include "templates/gemm/portable_loop.cuh"
#include "templates/gemm/warpgroup_loop.cuh"

namespace kiln::device {

template <class Spec, class Epilogue>
struct Gemm {
  using Arguments = GemmWith<typename Epilogue::Arguments>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if constexpr (Spec::kFollowsBlas) {
      EpilogueAlone<Spec, Epilogue>::run(arguments);
    } else if constexpr (Spec::kWarpgroups) {
      WarpgroupLoop<Spec, Epilogue>::run(arguments);
    } else {
      PortableLoop<Spec, Epilogue>::run(arguments);
    }
  }
};

}  // namespace kiln::device
