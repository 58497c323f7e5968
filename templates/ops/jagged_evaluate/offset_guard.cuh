// An expression's last launch, which validates the offsets. Its blocks share them out, and exit at
// once if theirs are in order.
//
// A chunk knows only its own segment. Where offsets decrease or point outside the values, a row may
// be in two segments or in none, and the search for a long segment may miss it. So once the other
// launches have ended, the block that found the first bad segment writes NaN over all that bad
// offsets could have reached. Every output is then written, with the same bits on every run.
#pragma once

#include "templates/ops/jagged_evaluate/cursor.cuh"

namespace kiln::device {

template <class Spec>
class OffsetGuard {
 public:
  KILN_DEVICE OffsetGuard(const Walk& walk, const Operand* operands)
      : walk_(walk), segments_(walk.segments), operands_(operands) {}

  KILN_DEVICE void run() const {
    const Damage own = survey(block_index(), walk_.schedule.workers);
    if (own.segment == kNone) return;
    const Damage all = survey(0, 1);
    if (all.segment != own.segment) return;

    // The offsets ahead of the first bad segment are in order, so they can be searched.
    Segments sound = segments_;
    sound.count = static_cast<int>(all.segment);
    const int first = segment_with(sound, all.row, /*by_warp=*/false);
    pdl_wait();
    spoil_rows(first < 0 ? 0 : clamped(segments_, read(segments_.offsets, first)));
    if constexpr (Spec::kScope == Scope::kSegment) spoil_long_results(max(first, 0));
  }

 private:
  static constexpr i64 kNone = 0x7fffffffffffffff;

  struct Damage {
    i64 segment = kNone;  // The first with bad offsets,
    i64 row = kNone;      // and the lowest row that any of them names.

    KILN_DEVICE Damage with(const Damage& other) const {
      return {min(segment, other.segment), min(row, other.row)};
    }
  };

  // Checks one of `shares` shares of the segments. Every thread of the block gets the answer.
  KILN_DEVICE Damage survey(u32 share, u32 shares) const {
    Damage damage;
#pragma unroll 2
    for (u32 number = share * Spec::kThreads + thread_index(); number < segments_.count;
         number += shares * Spec::kThreads) {
      const i64 start = read(segments_.offsets, static_cast<int>(number));
      const i64 end = read(segments_.offsets, static_cast<int>(number + 1));
      if (are_bad_offsets(segments_, start, end))
        damage = damage.with({number, clamped(segments_, min(start, end))});
    }
    constexpr int kWarps = Spec::kThreads / kWarpSize;
    Damage* by_warp = static_shared<Damage, kWarps>();
    damage = reduce_lanes<kWarpSize>(damage, [](Damage a, Damage b) { return a.with(b); });
    if (lane_index() == 0) by_warp[warp_index()] = damage;
    sync_block();  // Every warp has written its own.
#pragma unroll 1
    for (int warp = 0; warp < kWarps; ++warp) damage = damage.with(by_warp[warp]);
    sync_block();  // Every thread has read them, so the next survey may write.
    return damage;
  }

  KILN_DEVICE void spoil_rows(i64 first) const {
    const i64 columns = i64{walk_.columns.kept} * walk_.columns.folded;
#pragma unroll 1
    for (i64 i = first * columns + thread_index(); i < segments_.rows * columns;
         i += Spec::kThreads) {
      spoil(typename Spec::Elements::Outputs{}, {.segment = {.start = i / columns}},
            static_cast<u32>(i % columns));
    }
  }

  // A short segment is found by its number, not by a search, so its result is right.
  KILN_DEVICE void spoil_long_results(int first) const {
    const Columns& columns = walk_.columns;
#pragma unroll 1
    for (u32 number = first + thread_index(); number < segments_.count; number += Spec::kThreads) {
      const Chunk chunk = {.number = static_cast<int>(number)};
      const i64 span = segment_at(segments_, chunk.number, walk_.fault).span;
      if (span <= i64{1} << walk_.schedule.short_shift) continue;
#pragma unroll 1
      for (u32 kept = 0; kept < columns.kept; ++kept) {
        spoil(typename Spec::Results::Outputs{}, chunk,
              Spec::kFoldsVector ? kept * columns.folded : kept);
      }
    }
  }

  template <class... Outputs>
  KILN_DEVICE void spoil(List<Outputs...> /*outputs*/, const Chunk& chunk, u32 column) const {
    [[maybe_unused]] const ChunkCoord<Spec> coord(walk_, operands_, chunk, column);
    (Outputs::Vector::blank(true).store(Cursor<Outputs>(coord, {}).address(0)), ...);
  }

  const Walk& walk_;
  const Segments& segments_;
  const Operand* operands_;
};

}  // namespace kiln::device
