// A matrix product: one of two main loops, with any epilogue.
#pragma once

#include "templates/gemm/portable_loop.cuh"
#include "templates/gemm/warpgroup_loop.cuh"

namespace kiln::device {

template <class Spec, class Epilogue>
struct Gemm {
  using Arguments = GemmWith<typename Epilogue::Arguments>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if constexpr (Spec::kWarpgroups) {
      WarpgroupLoop<Spec, Epilogue>::run(arguments);
    } else {
      PortableLoop<Spec, Epilogue>::run(arguments);
    }
  }
};

}  // namespace kiln::device
