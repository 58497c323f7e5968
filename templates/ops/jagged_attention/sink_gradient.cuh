// The gradient of the sinks. A sink is a key with no value, so its dP is 0:
//
//   dSink = -sum over the head's queries of exp(sink - lse) * delta
//
// A block takes one head, and adds in a fixed order.
#pragma once

#include "templates/ops/jagged_attention/row_stats.cuh"

namespace kiln::device {

template <class Spec>
class SinkGradient {
 public:
  using Arguments = SinkArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const MatrixGrid& statistics = arguments.statistics;
    const int head = static_cast<int>(block_index());
    const float sink = arguments.sinks[head];
    float sum = 0;
#pragma unroll 8
    for (int row = thread_index(); row < statistics.rows.extent; row += kSinkThreads) {
      const float shift = *address_in<float>(statistics, {0, row, 0, head});
      const float offset = *address_in<float>(statistics, {1, row, 0, head});
      const float weight = fast_exp2(sink_exponent(sink, shift, arguments.to_log2) - offset);
      sum -= weighted(weight, arguments.deltas[i64{row} * statistics.heads.extent + head]);
    }
    static_assert(kSinkThreads == kWarpSize * kWarpSize);
    float* const warp_sums = static_shared<float, kWarpSize>();
    sum = sum_lanes<kWarpSize>(sum);
    if (lane_index() == 0) warp_sums[warp_index()] = sum;
    sync_block();
    sum = sum_lanes<kWarpSize>(warp_sums[lane_index()]);
    if (thread_index() == 0) arguments.grad_sinks[head] = sum;
  }
};

}  // namespace kiln::device
