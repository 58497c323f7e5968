// The second half of vocabulary-parallel cross entropy. It merges the shards' online softmax
// statistics, [shards, rows, words], and writes each row's loss and other outputs:
//
//   max = max_s(max_s),  sum = sum_s(sum_s * exp((max_s - max) / temperature))
//
// One warp takes each row. Every lane merges the statistics, and the lanes share out the top-k and
// the given classes.
#pragma once

#include "templates/softmax/row_outputs.cuh"
#include "templates/softmax/shard_summary.cuh"

namespace kiln::device {

template <class Spec>
struct MergeShards {
  using Arguments = CrossEntropyArguments;
  using Warp = ThreadGroup<Spec::kThreads, kWarpSize>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    if (Warp::index() >= arguments.shape.rows) return;
    const RowIndex row(arguments.shape, Warp::index());
    const ShardSummary<Spec> shards(arguments, row);
    const RowSummary<Spec> summary = shards.merge(inverse_temperature<Spec>(arguments, row, false));
    const RowOutputs<Spec> outputs(arguments, row, summary);
    if constexpr (Spec::kTopK)
      shards.merge_top([&](int place, Ranked entry) { outputs.write_top(place, entry); });
    for (int i = lane_index(); Spec::kGivenClasses && i < arguments.given_count; i += kWarpSize)
      outputs.write_given(i, shards.merge_given(i));
    const IndexTarget<Spec> index(arguments, row);
    if (lane_index() == 0) outputs.write(index, {arguments, row, index});
  }
};

}  // namespace kiln::device
