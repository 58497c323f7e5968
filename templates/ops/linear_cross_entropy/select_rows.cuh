// Stable partition (stream compaction) of the row indices into `order`, active rows first, so that
// the GEMMs skip ignored rows. It also writes their count, which is the M of the logits' GEMM, and
// the rest of the state that a call starts with.
//
// One block, in which each warp takes a run of consecutive rows. The warps count their active rows
// by ballot, take a prefix sum of the counts, and go over the rows again to scatter them.
#pragma once

#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class SelectRows {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const u32 rows = arguments.rows.rows;
    const u32 share = (rows / Spec::kThreads + 1) * kWarpSize;
    const u32 first = min(rows, warp_index() * share);
    const u32 end = min(rows, first + share);

    int* counts = static_shared<int, kWarps>();
    int count = 0;
    for_each_vote(arguments, first, end, [&](u32, u32 votes) { count += count_bits(votes); });
    if (lane_index() == 0) counts[warp_index()] = count;
    sync_block();  // Every warp has counted its rows.
    const int lanes_count = lane_index() < kWarps ? counts[lane_index()] : 0;
    const int active_rows = sum_lanes<kWarpSize>(lanes_count);
    if (thread_index() == 0) begin_call(arguments, active_rows);

    u32 earlier = sum_lanes<kWarpSize>(lane_index() < warp_index() ? lanes_count : 0);
    for_each_vote(arguments, first, end, [&](u32 row, u32 votes) {
      const u32 ahead = earlier + count_bits(votes & ((1U << lane_index()) - 1));
      if (row < end)
        arguments.order[(votes >> lane_index() & 1) != 0 ? ahead : active_rows + (row - ahead)] =
            row;
      earlier += count_bits(votes);
    });
  }

 private:
  static constexpr int kWarps = Spec::kThreads / kWarpSize;
  static constexpr int kBatch = 8;

  KILN_DEVICE static void begin_call(const Arguments& arguments, int active_rows) {
    LinearState& state = *arguments.state;
    state.active_rows = active_rows;
    state.splits = 1;
    state.gemms.counters[0] = state.gemms.counters[1] = {};
    if (arguments.kept == nullptr) return;
    const int padded = arguments.pads_block ? static_cast<int>(arguments.rows.rows) : active_rows;
    const int rows = min(padded, arguments.kept_rows);
    if (arguments.fills_kept) {
      *arguments.kept = {KeptHeader::kUnspent, rows, arguments.tile_columns};
      return;
    }
    state.reuses_kept =
        arguments.kept->mark == KeptHeader::kUnspent && arguments.kept->rows >= rows;
    state.kept_tile_columns = arguments.kept->tile_columns;
    if (!state.reuses_kept) arguments.kept->mark = 0;
  }

  KILN_DEVICE static bool is_active(const Arguments& arguments, u32 row) {
    if (is_shifted_out(arguments, row)) return false;
#pragma unroll 1
    for (u32 position = 0; position < arguments.positions; ++position) {
      if (!IndexTarget<Spec>(arguments.slots, slot_of(arguments, row, position)).ignored())
        return true;
    }
    return false;
  }

  // Bit i is whether row + 32 * i is active.
  KILN_DEVICE static u32 active_in_batch(const Arguments& arguments, u32 row, u32 end) {
    u32 active = 0;
    if (arguments.shift == 0 && arguments.positions == 1 && is_flat(arguments.slots.shape)) {
      // The common case has no branches, so that its loads are in flight together.
#pragma unroll
      for (int i = 0; i < kBatch; ++i, row += kWarpSize) {
        const bool ignored =
            IndexTarget<Spec>(arguments.slots, {arguments.slots.shape, min(row, end - 1), true})
                .ignored();
        active |= u32{row < end && !ignored} << i;
      }
    } else {
#pragma unroll 1
      for (int i = 0; i < kBatch; ++i, row += kWarpSize)
        active |= u32{row < end && is_active(arguments, row)} << i;
    }
    return active;
  }

  // Calls visit(this lane's row, which lanes' rows are active) for each 32 rows.
  template <class Visit>
  KILN_DEVICE static void for_each_vote(const Arguments& arguments, u32 first, u32 end,
                                        Visit visit) {
#pragma unroll 1
    for (; first < end; first += kBatch * kWarpSize) {
      const u32 active = active_in_batch(arguments, first + lane_index(), end);
#pragma unroll 1
      for (int i = 0; i < kBatch; ++i)
        visit(first + i * kWarpSize + lane_index(), ballot((active >> i & 1) != 0));
    }
  }
};

}  // namespace kiln::device
