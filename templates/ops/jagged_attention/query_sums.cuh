// How the fused pass adds up dQ. Each step of a job gives one term of a tile of kStepRows queries
// in one head. The tile's sum is in the workspace, in fp32, and TMA adds the terms to it.
//
// The jobs take turns, in the order of their keys, so the bits are the same on every run. The first
// stores its term, so nothing needs zeroing. A job waits only for jobs with earlier tickets, which
// have started, so there is no deadlock however few blocks are resident.
//
// A last kernel scales the sums, rounds them and writes dQ.
#pragma once

#include "templates/gemm/raw_fragment.cuh"
#include "templates/gemm/warpgroup_pipeline.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

// A tile of dQ, in the order of the registers of two warpgroups. Each has up to 64 x 64 of it: they
// share out the rows if the head size is 64, and otherwise the columns.
template <int kRows, int kHeadSize>
struct QueryTile {
  static constexpr bool kSharesRows = kHeadSize == kStrip;
  static_assert(kRows == (kSharesRows ? 2 : 1) * kSlabRows && kHeadSize <= 2 * kStrip);

  KILN_DEVICE static int first_row(int group) {
    return (kSharesRows ? group * kSlabRows : 0) + warp_index() % kGroupWarps * kFragmentRows;
  }
  KILN_DEVICE static int first_column(int group) { return kSharesRows ? 0 : group * kStrip; }
  KILN_DEVICE static int columns(int group) {
    return group == 0 || kSharesRows ? kStrip : kHeadSize - kStrip;
  }

  // This warp's part, of which only columns(group) exist.
  KILN_DEVICE RawFragment<kStrip>& own(int group) {
    const int before = group * kSlabRows * kStrip;
    const int warp = warp_index() % kGroupWarps;
    return *reinterpret_cast<RawFragment<kStrip>*>(sums + before +
                                                   warp * kFragmentRows * columns(group));
  }

  alignas(kWidestAccess) float sums[kRows * kHeadSize];
};

// Hands the consumers' terms to kWriters warps, which take them alternately. A writer spends longer
// on a term than the consumers do, mostly in waiting for global memory.
template <class Spec>
class TermQueue {
 public:
  using Tile = QueryTile<Spec::kStepRows, Spec::kHeadSize>;
  static constexpr int kWriters = 2;

  KILN_DEVICE void init() {
    for (Barrier& barrier : full_) barrier_init(&barrier, 2 * kGroupWarps * kWarpSize);
    for (Barrier& barrier : empty_) barrier_init(&barrier, 1);
  }

  // All consumer threads call these five. `number` counts the block's terms from 0.
  KILN_DEVICE void announce(u32 number, const Step& step) {
    if (thread_index() == 0) notes_[number % kNotes] = {step.query_tile, step.turn};
  }

  KILN_DEVICE void store(Tile* stages, u32 number, int group, const Strip& term) {
    wait(empty_, number, Spec::kTermStages);
    stages[number % Spec::kTermStages].own(group).store(term, Tile::columns(group));
  }

  KILN_DEVICE void publish(u32 number) {
    fence_async_proxy();
    barrier_arrive(&full_[number % kWriters]);
  }

  // Waits until both warpgroups have published the terms before this one.
  KILN_DEVICE void await_earlier(u32 number) { wait(full_, number, 1); }

  KILN_DEVICE void close(u32 number) {
#pragma unroll 1
    for (const u32 end = number + kWriters; number < end; ++number) {
      wait(empty_, number, kWriters);
      announce(number, {.query_tile = kNoTile});
      publish(number);
    }
  }

  // One thread of each writer calls this.
  KILN_DEVICE void write(const QuerySums& sums, const Tile* stages, int writer) {
#pragma unroll 1
    for (u32 number = writer;; number += kWriters) {
      wait(full_, number, 0);
      const auto [index, turn] = notes_[number % kNotes];
      if (index == kNoTile) return;
      float* const sum = reinterpret_cast<Tile*>(sums.tiles)[index].sums;
      const float* const term = stages[number % Spec::kTermStages].sums;
      if (turn == 0) {
        bulk_store(sum, term, sizeof(Tile));
      } else {
        await_bulk_count(sums.turns + index, min(turn, sums.max_turn));
        bulk_add(sum, term, sizeof(Tile));
      }
      wait_for_bulk_reads();
      barrier_arrive(&empty_[writer]);
      if (turn < sums.max_turn) count_after_bulk(sums.turns + index);
    }
  }

 private:
  static constexpr int kNotes = 2 * kWriters;  // A note is written before its term has room.
  static constexpr u32 kNoTile = ~0U;          // There are no more terms.

  struct Note {
    u32 index;
    u32 turn;
  };

  // Waits for the barrier of the term `back` before this one, If there is no such term, the number
  // wraps to give parity 1, which passes on a fresh barrier.
  KILN_DEVICE static void wait(Barrier (&barriers)[kWriters], u32 number, u32 back) {
    barrier_wait(&barriers[(number - back) % kWriters], (number - back) / kWriters % 2);
  }

  Note notes_[kNotes];
  Barrier full_[kWriters];
  Barrier empty_[kWriters];
};

// The last kernel. Its two warpgroups take a tile of queries at a time, holes included.
template <class Spec>
class FinishQueries {
 public:
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    JobFinder<Spec> finder;
    Job job;
#pragma unroll 1
    for (u32 ticket = block_index(); finder.find(arguments, ticket, job);
         ticket += arguments.blocks)
      finish(arguments, job, warp_index() / kGroupWarps);
  }

 private:
  using Tile = QueryTile<Spec::kTileRows, Spec::kHeadSize>;

  KILN_DEVICE static void finish(const Arguments& arguments, const Job& job, int group) {
    const int row = job.position + Tile::first_row(group);
    const Span seen = job.seen_from(arguments.window, job.position, Spec::kTileRows);
    Strip dq = {};
    float factor = arguments.scale;
    if (seen.begin < seen.end && row < job.resident.length) {
      const u32 index =
          tile_number<Spec::kTileRows>(job.segment, job.resident.start, job.position) *
              arguments.query_heads +
          job.head;
      Tile& sums = reinterpret_cast<Tile*>(arguments.query_sums.tiles)[index];
      sums.own(group).add_to(dq, Tile::columns(group));
      // No job takes the keys that follow bad offsets.
      if (arguments.query_sums.turns[index] == 0) factor = not_a_number();
    }
#pragma unroll
    for (float& value : dq.sums) value *= factor;
    blank_rows_from(dq, job.resident.length - row, job.resident.bad);
    TileView view = resident_view(job, row, job.resident.span);
    view.corner.column = Tile::first_column(group);
    WarpBuffer& buffer = static_shared<WarpBuffer, 2 * kGroupWarps>()[warp_index()];
    write_tile<typename Spec::Element, /*kHasShortcut=*/true>(dq, buffer, arguments.results[0],
                                                              view, /*in_vectors=*/true);
  }
};

}  // namespace kiln::device
