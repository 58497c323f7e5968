// The final reduction of the online softmax. It merges a row's per-tile summaries, adds the target,
// and writes the slot's loss and other outputs. With a plain index target and z = logits:
//
//   loss = lse(z) - z[target]
//
// A thread group takes each row, and its threads stride over the tiles. If the exponentials were
// stored, it copies each tile's anchor beside them. For a shard of the classes,
// it writes a ShardSummary instead.
#pragma once

#include "templates/ops/linear_cross_entropy/logit_moments.cuh"
#include "templates/ops/linear_cross_entropy/slot_outputs.cuh"
#include "templates/ops/linear_cross_entropy/tile_strips.cuh"
#include "templates/softmax/given_classes.cuh"
#include "templates/softmax/shard_summary.cuh"

namespace kiln::device {

template <class Spec>
class FinishRows {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    if (arguments.order != nullptr) pdl_wait();
    const int index = static_cast<int>(Group::index());
    if (index >= arguments.block_rows.most) return;
    const u32 row = row_in_block(arguments, index);
    if (is_shifted_out(arguments, row)) return;
    const FinishRows group(arguments, row, index);
    pdl_wait();  // With no order to wait for, the target is on its way already.
    if constexpr (Spec::kSummarisesShard) {
      group.write_shard();
    } else {
      group.write_outputs();
    }
  }

 private:
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;
  using Summary = RowSummary<Spec>;
  static constexpr int kBatch = 6;

  KILN_DEVICE FinishRows(const Arguments& arguments, u32 row, int index)
      : arguments_(arguments),
        slots_(arguments.slots),
        slot_(arguments, slot_of(arguments, row, arguments.position)),
        row_(row),
        index_(index) {}

  KILN_DEVICE void write_outputs() const {
    if (slot_.index.ignored()) return SlotOutputs<Spec>::template write_ignored<Group>(slot_);
    const PackedRow packed = arguments_.packed_rows[index_];
    const SlotOutputs<Spec> outputs(slot_, merge_tiles(packed), packed.scale);
    if constexpr (LogitMoments<Spec>::kWanted) write_moments(packed.scale, outputs.statistics());
    for_each_top(packed, [&](int place, Ranked entry) { outputs.write_top(place, entry); });
    for_each_given([&](int place, float logit) { outputs.write_given(place, logit); });
    if (Group::member() != 0) return;
    outputs.write();
    if constexpr (Spec::kFilters) {
      arguments_.packed_rows[index_].reference = outputs.statistics().reference;
      arguments_.packed_rows[index_].log_sum = outputs.statistics().log_sum;
    }
  }

  KILN_DEVICE void write_shard() const {
    const ShardSummary<Spec> shard(slots_, slot_.row);
    if (slot_.index.ignored()) return shard.template clear<Group>();
    const PackedRow packed = arguments_.packed_rows[index_];
    Summary summary = merge_tiles(packed);
    if (packed.target < 0) summary.target_logit = 0;
    for_each_top(packed, [&](int place, Ranked entry) { shard.store_top(place, entry); });
    for_each_given([&](int place, float logit) { shard.given()[place] = logit; });
    if (Group::member() == 0) shard.store(summary);
  }

  KILN_DEVICE Summary merge_tiles(const PackedRow& packed) const {
    const GroupReduction<Group, Summary> reduction;
    Summary summary{decltype(Summary::sums)(packed.scale), packed.target_logit};
    const int tiles = ceil_div(slots_.valid_classes, arguments_.tile_columns);
    float* anchors =
        Spec::kMayStore && index_ < arguments_.anchors.rows
            ? static_cast<float*>(arguments_.anchors.data) + index_ * arguments_.anchors.stride
            : nullptr;
#pragma unroll 1
    for (int first = Group::member(); first < tiles; first += kBatch * Group::kSize) {
      // Tiles past the end read the last one again, so that a batch's loads are in flight together.
      const auto stored = [&](int i) {
        return StoredSummary(arguments_, min(first + i * Group::kSize, tiles - 1), index_);
      };
      // The entropy's gradient is best served by the largest logits (see StoredGradient).
      const auto found = Floats<kBatch>::generate(
          [&](int i) { return Spec::kEntropy ? stored(i).peak() : stored(i).reference(); });
      const auto load = [&](int i) { return stored(i).template load<Spec>(packed.scale); };
      const Summary parts[kBatch] = {load(0), load(1), load(2), load(3), load(4), load(5)};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * Group::kSize < tiles) summary.merge(parts[i]);
      }
#pragma unroll
      for (int i = 0, tile = first; i < kBatch; ++i, tile += Group::kSize) {
        if (anchors != nullptr && tile < tiles) anchors[tile] = found[i];
      }
    }
    return reduction.finish(summary);
  }

  KILN_DEVICE void write_moments(float scale, const SlotStatistics& statistics) const {
    const GroupReduction<Group, LogitMoments<Spec>> reduction;
    LogitMoments<Spec> moments;
    const int tiles = ceil_div(slots_.valid_classes, arguments_.tile_columns);
#pragma unroll 4
    for (int tile = Group::member(); tile < tiles; tile += Group::kSize)
      moments.add_tile(StoredSummary(arguments_, tile, index_), scale, statistics.reference);
    moments = reduction.finish(moments);
    if (Group::member() == 0) moments.write(arguments_, slot_.row.number(), scale, statistics);
  }

  template <class Visit>
  KILN_DEVICE void for_each_top(const PackedRow& packed, Visit visit) const {
    if constexpr (Spec::kTopK)
      TopK<Group>(slots_.top_k, TileStrips<Spec>(arguments_, index_, packed.target))
          .for_each(visit);
  }

  // A warp computes each given class's logit, and its first lane calls visit(place, logit).
  template <class Visit>
  KILN_DEVICE void for_each_given(Visit visit) const {
    if constexpr (Spec::kGivenClasses) {
      const auto* input =
          RowIndex(arguments_.rows, row_).in<const typename Spec::Element>(arguments_.input);
#pragma unroll 1
      for (int i = Group::member() / kWarpSize; i < slots_.given_count;
           i += Group::kSize / kWarpSize) {
        const float logit = given_logit<Spec>(
            slots_, slot_.row, i, lane_index() == 0,
            [&](int column) { return single_logit<Spec>(arguments_, input, column); });
        if (lane_index() == 0) visit(i, logit);
      }
    }
  }

  const Arguments& arguments_;
  const CrossEntropyArguments& slots_;
  Slot<Spec> slot_;
  u32 row_;
  int index_;
};

}  // namespace kiln::device
