// Adds up the groups' partial sums of backward.cuh in a fixed order, and rounds them once. A block
// takes kSummedColumns of the weight's gradient and the bias's, laid end to end.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/pack.cuh"
#include "templates/ops/normalize/arguments.h"

namespace kiln::device {

template <class Spec>
struct SumPartials {
  using Arguments = NormalizeArguments;
  using Weight = typename Spec::Weight;

  KILN_DEVICE static void run(const Arguments& arguments) {
    constexpr int kWarps = kSumThreads / kWarpSize;
    const int weights = arguments.grad_weight != nullptr ? arguments.columns : 0;
    const i64 width = i64{weights} + (arguments.grad_bias != nullptr ? arguments.columns : 0);
    const i64 column = i64{block_index()} * kSummedColumns + thread_index() % kSummedColumns;
    const u32 groups = column < width ? min(arguments.groups, arguments.shape.rows) : 0;
    pdl_wait();
    float sum = 0;
#pragma unroll 8
    for (u32 group = thread_index() / kSummedColumns; group < groups;
         group += kSumThreads / kSummedColumns)
      sum += arguments.partials[group * width + column];
#pragma unroll
    for (int mask = kSummedColumns; mask < kWarpSize; mask *= 2) sum += shuffle_xor(sum, mask);

    float* const warp_sums = static_shared<float, kWarps * kSummedColumns>();
    if (lane_index() < kSummedColumns)
      warp_sums[warp_index() * kSummedColumns + lane_index()] = sum;
    sync_block();
    if (thread_index() >= kSummedColumns || column >= width) return;
    for (int warp = 1; warp < kWarps; ++warp)
      sum += warp_sums[warp * kSummedColumns + lane_index()];
    Pack<Weight, 1>::round({sum}).store(
        column < weights ? static_cast<Weight*>(arguments.grad_weight) + column
                         : static_cast<Weight*>(arguments.grad_bias) + (column - weights));
  }
};

}  // namespace kiln::device
