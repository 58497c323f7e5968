#include "codegen/ops/jagged_evaluate/schedule.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "codegen/arithmetic.h"

namespace kiln::codegen {
namespace {

using device::Phase;
using std::int64_t;

constexpr int kWarpShift = 5;

// Smaller chunks would make the partial results a large part of the memory traffic.
constexpr int kFewestElementsShift = 8;

// A chunk is at most what its thread group would get if the call were shared among 2^15 threads, as
// a larger one would leave the GPU waiting for it. Even so, each thread may have 2^3 steps.
constexpr int kSharingThreadsShift = 15;
constexpr int kFewestStepsShift = 3;

// Thread groups take several jobs each only while 2^14 warps remain, which is several waves on any
// GPU.
constexpr int kFewestWarpsShift = 14;

constexpr int kFewestColumns = 128;

// Enough to fill any GPU, and few enough for one block to merge their results.
constexpr int kBatchBlocks = 2048;

// As many blocks of 128 threads hold this many states with the widest vector.
constexpr int64_t kBatchStates = int64_t{kBatchBlocks} * 128 * Traversal::kWidestVector;

// The time of a small call is that of its launches, so it takes each segment whole, in a block with
// 2^3 lanes across the columns. One segment with all the rows must then take no more steps than
// this.
constexpr int kSmallColumnShift = 3;
constexpr int kMostSmallSteps = 64;
constexpr int kMostSmallBlocks = 1024;

// The guard is bound by the latency of each thread's loads, so a thread gets few until the GPU is
// full.
constexpr int kOffsetsPerGuard = 4;
constexpr int kMaxGuardBlocks = 1024;

int log2_below(int64_t n) { return std::bit_width(static_cast<std::uint64_t>(n | 1)) - 1; }
int log2_above(int64_t n) { return n <= 1 ? 0 : log2_below(n - 1) + 1; }

// Of a reduction's chunk.
int fewest_rows_shift(const device::Columns& columns) {
  return kFewestElementsShift - log2_below(columns.folded_elements);
}

class Scheduler {
 public:
  Scheduler(const Traversal& traversal, const Launch& launch, const WalkSizes& sizes)
      : traversal_(traversal),
        chunks_(launch.chunks),
        sizes_(sizes),
        block_shift_(log2_below(launch.kernel.threads)) {
    schedule_.row_steps = sizes.row_steps;
    shape_group();
    cut_chunks();
    take_whole_if_small();
  }

  Phases phases() const {
    Phases phases;
    if (sizes_.columns.kept == 0) return phases;
    auto& [partial, merge, finish, guard] = phases.grids;
    const int64_t tiles = schedule_.tiles;
    const int64_t results =
        int64_t{sizes_.columns.kept} * (traversal_.folds_vector ? 1 : chunks_.vector);
    int64_t partials = 0;
    finish = grid(Phase::kFinish, schedule_);
    if (traversal_.scope == Scope::kSegment) {
      partials = tiles;
      device::Schedule only_tiles = schedule_;
      only_tiles.short_slots = 0;
      partial = grid(Phase::kPartial, only_tiles);
      // Coarse tiles are enough to find each long segment once.
      only_tiles.tile_shift = schedule_.whole_shift;
      only_tiles.tiles = ceil_div(tiles, 1 << (schedule_.whole_shift - schedule_.tile_shift));
      merge = grid(Phase::kMerge, with_merging_group(only_tiles));
      device::Schedule only_short = schedule_;
      only_short.tiles = 0;
      if (!sizes_.writes_elements) finish = grid(Phase::kFinish, only_short);
    } else if (traversal_.scope == Scope::kBatch) {
      const int64_t slots = schedule_.short_slots + tiles;
      partials = slots * kBatchBlocks / std::max<int64_t>(finish.blocks, kBatchBlocks);
      partials = std::max<int64_t>(1, std::min(partials, kBatchStates / results));
      device::Schedule shared = schedule_;
      shared.workers = static_cast<device::u32>(partials);
      partial = grid(Phase::kPartial, shared, partials);
      merge = grid(Phase::kMerge, with_merging_group(shared), 1);
      if (!sizes_.writes_elements) finish.blocks = 0;
    }
    if (needs_guard()) guard = guard_grid();
    phases.workspace_bytes = partials * results * chunks_.state_bytes;
    return phases;
  }

 private:
  bool merges() const { return traversal_.scope != Scope::kElement; }

  // Whether bad offsets could leave an output unwritten, or have two thread groups write it.
  bool needs_guard() const {
    const device::Segments& segments = sizes_.segments;
    if (segments.offsets.data == nullptr || traversal_.scope == Scope::kRow) return false;
    return sizes_.writes_elements || (traversal_.scope == Scope::kSegment && schedule_.tiles > 0);
  }

  Phases::Grid guard_grid() const {
    device::Schedule schedule = schedule_;
    schedule.phase = Phase::kGuard;
    schedule.workers = std::min<int64_t>(
        ceil_div<int64_t>(sizes_.segments.count, kOffsetsPerGuard << block_shift_),
        kMaxGuardBlocks);
    return {schedule, schedule.workers};
  }

  int64_t mean_steps() const {
    if (traversal_.scope == Scope::kRow) return sizes_.row_steps;
    return sizes_.segments.rows / std::max(1, sizes_.segments.count);
  }

  // The most lanes across the columns that a block-sized thread group can have.
  int block_column_shift() const {
    if (!merges() || traversal_.folds_vector) return schedule_.column_shift;
    return std::min(schedule_.column_shift, log2_below(chunks_.group_columns / chunks_.vector));
  }

  // As many lanes as leave few of them idle, but enough to cover whole lines.
  int column_shift_for(int64_t vectors) const {
    const int fewest = log2_below(kFewestColumns / chunks_.vector);
    int shift = std::min(log2_above(vectors), kWarpShift);
    while (shift > fewest && 4 * round_up(vectors, int64_t{1} << shift) > 5 * vectors) --shift;
    return shift;
  }

  // A thread group gets as many lanes along the walk as have two steps each in a segment of mean
  // length. Merging a block costs about as much as eight wide steps, so in a call that fills the
  // GPU anyway, a block's lanes must have that many.
  void shape_group() {
    const device::Columns& columns = sizes_.columns;
    const int64_t across = traversal_.folds_vector ? columns.folded : columns.kept;
    schedule_.column_shift = sizes_.lanes_follow_walk ? 0 : column_shift_for(across);
    const int wanted = log2_below(mean_steps() / 2);
    const bool is_large =
        chunks_.vector >= 4 && traversal_.scope == Scope::kSegment && !traversal_.folds_vector &&
        sizes_.segments.count * across >= int64_t{1} << (kSharingThreadsShift + 2);
    if (merges() && block_column_shift() + wanted >= block_shift_ + (is_large ? 2 : 0)) {
      schedule_.column_shift = block_column_shift();
      schedule_.step_shift = block_shift_ - schedule_.column_shift;
    } else {
      const int most = merges() ? kWarpShift : block_shift_;
      schedule_.step_shift = std::min(wanted, most - schedule_.column_shift);
    }
  }

  void cut_chunks() {
    const device::Columns& columns = sizes_.columns;
    const int columns_shift = std::max(
        0, log2_above(columns.folded) - (traversal_.folds_vector ? schedule_.column_shift : 0));
    const auto rows_in = [&](int steps_shift) {
      const int shift = schedule_.step_shift + std::max(0, steps_shift - columns_shift);
      return std::max(shift, merges() ? fewest_rows_shift(columns) : 0);
    };
    // A count just above a power of two would get chunks that leave a long tail.
    const int vectors_shift =
        log2_below(sizes_.segments.rows * columns.kept * columns.folded / 4 * 3);
    const int share_shift = std::max(kFewestStepsShift + 1, vectors_shift - kSharingThreadsShift);
    const int steps_shift = log2_below(chunks_.steps);
    const int shift = rows_in(std::min(steps_shift, share_shift - 1));
    schedule_.tile_shift = schedule_.partial_shift = shift;
    const int most = merges() ? shift + log2_below(chunks_.whole_tiles) : shift;
    schedule_.whole_shift = std::min(std::max(rows_in(share_shift), shift + 1), most);

    const device::Segments& segments = sizes_.segments;
    const bool are_equal = segments.equal_length != 0;
    const bool has_medium = traversal_.scope == Scope::kSegment && !are_equal;
    schedule_.short_shift = has_medium ? shift : schedule_.whole_shift;
    const bool by_rows = traversal_.scope == Scope::kRow;
    const int64_t longest = are_equal ? segments.equal_length : segments.rows;
    if (!by_rows && longest > int64_t{1} << schedule_.short_shift)
      schedule_.tiles = checked(ceil_div(segments.rows, int64_t{1} << shift));

    // The two margins count as segments.
    const int64_t slots =
        by_rows ? std::max<int64_t>(segments.rows, segments.count) : segments.count + int64_t{2};
    schedule_.short_slots = checked(slots);
  }

  void take_whole_if_small() {
    if (traversal_.scope != Scope::kSegment || schedule_.tiles == 0) return;
    const device::Columns& columns = sizes_.columns;
    const int column_shift = std::min(block_column_shift(), kSmallColumnShift);
    const auto per_lane = [&](int64_t count) { return ceil_div(count, 1 << column_shift); };
    const int64_t steps = ceil_div(sizes_.segments.rows, 1 << (block_shift_ - column_shift)) *
                          (traversal_.folds_vector ? per_lane(columns.folded) : columns.folded);
    const int64_t blocks =
        schedule_.short_slots * (traversal_.folds_vector ? columns.kept : per_lane(columns.kept));
    if (steps > std::min(kMostSmallSteps, chunks_.steps * chunks_.whole_tiles) ||
        blocks > kMostSmallBlocks)
      return;
    schedule_.column_shift = column_shift;
    schedule_.step_shift = block_shift_ - column_shift;
    schedule_.short_shift = schedule_.whole_shift = schedule_.tile_shift = schedule_.partial_shift =
        log2_above(sizes_.segments.rows);
    schedule_.tiles = 0;
  }

  // A looping thread group does about one full chunk's work in all. Its warp has at most one job
  // per lane, since each lane tests one (see rounds.cuh).
  void add_rounds(device::Schedule& schedule) const {
    const int group_shift = schedule.column_shift + schedule.step_shift;
    const bool by_segments = !merges() || traversal_.scope == Scope::kSegment;
    if (!by_segments || group_shift > kWarpShift) return;
    const int64_t per_warp = 1 << (kWarpShift - group_shift);
    const int64_t warps = int64_t{schedule.short_slots} * schedule.groups / per_warp;
    schedule.round_shift =
        std::max(0, std::min({group_shift, schedule.tile_shift - log2_above(mean_steps()),
                              log2_below(warps) - kFewestWarpsShift}));
    if (schedule.round_shift > 0)
      schedule.looping_groups = checked((warps >> schedule.round_shift) * per_warp);
  }

  device::Schedule with_merging_group(device::Schedule schedule) const {
    schedule.column_shift = traversal_.folds_vector ? 0 : block_column_shift();
    schedule.step_shift = block_shift_ - schedule.column_shift;
    return schedule;
  }

  Phases::Grid grid(Phase phase, const device::Schedule& schedule) const {
    return grid(phase, schedule, int64_t{schedule.short_slots} + schedule.tiles);
  }

  Phases::Grid grid(Phase phase, device::Schedule schedule, int64_t slots) const {
    const int64_t kept = sizes_.columns.kept;
    schedule.phase = phase;
    schedule.groups = traversal_.folds_vector ? kept : ceil_div(kept, 1 << schedule.column_shift);
    add_rounds(schedule);
    const device::u32 looping = schedule.looping_groups;
    const device::u32 thread_groups =
        checked(slots * schedule.groups) - (looping << schedule.round_shift) + looping;
    const int groups_per_block = 1 << (block_shift_ - schedule.column_shift - schedule.step_shift);
    return {schedule, ceil_div(thread_groups, groups_per_block)};
  }

  static device::u32 checked(int64_t thread_groups) {
    require(thread_groups <= std::numeric_limits<std::int32_t>::max(),
            "the call has more than 2^31 pieces of work; split it");
    return static_cast<device::u32>(thread_groups);
  }

  const Traversal& traversal_;
  const ChunkSizes& chunks_;
  const WalkSizes& sizes_;
  int block_shift_;
  device::Schedule schedule_{};
};

}  // namespace

Phases schedule_phases(const Traversal& traversal, const Launch& launch, const WalkSizes& sizes) {
  return Scheduler(traversal, launch, sizes).phases();
}

int64_t most_partial_states(Scope scope, const WalkSizes& sizes) {
  const int64_t results = sizes.columns.kept;
  const int64_t rows = int64_t{1} << std::max(0, fewest_rows_shift(sizes.columns));
  const int64_t tiles = sizes.segments.rows > rows ? ceil_div(sizes.segments.rows, rows) : 0;
  if (scope == Scope::kSegment) return tiles * results;
  if (scope != Scope::kBatch) return 0;
  return std::min((tiles + sizes.segments.count + 2) * results, std::max(kBatchStates, results));
}

}  // namespace kiln::codegen
