// The second half of vocabulary-parallel linear cross entropy. It merges the shards' online softmax
// statistics, [shards, slots, words], adds the target, and writes each slot's loss and other
// outputs.
//
// One warp takes each slot. Every lane merges the statistics, and the lanes share out the top-k and
// the given classes.
#pragma once

#include "templates/ops/linear_cross_entropy/slot_outputs.cuh"
#include "templates/softmax/shard_summary.cuh"

namespace kiln::device {

template <class Spec>
struct MergeSlotShards {
  using Arguments = LinearArguments;
  using Warp = ThreadGroup<Spec::kThreads, kWarpSize>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const CrossEntropyArguments& slots = arguments.slots;
    if (Warp::index() >= slots.shape.rows) return;
    const Slot<Spec> slot(arguments, {slots.shape, Warp::index()});
    if (slot.index.ignored()) return SlotOutputs<Spec>::template write_ignored<Warp>(slot);
    const ShardSummary<Spec> shards(slots, slot.row);
    const float scale = inverse_temperature<Spec>(slots, slot.row, false);
    RowSummary<Spec> others = shards.merge(scale);
    if (!slot.index.usable()) others.target_logit = -infinity();
    const SlotOutputs<Spec> outputs(slot, others, scale);
    if constexpr (Spec::kTopK)
      shards.merge_top([&](int place, Ranked entry) { outputs.write_top(place, entry); });
    for (int i = lane_index(); Spec::kGivenClasses && i < slots.given_count; i += kWarpSize)
      outputs.write_given(i, shards.merge_given(i));
    if (lane_index() == 0) outputs.write();
  }
};

}  // namespace kiln::device
