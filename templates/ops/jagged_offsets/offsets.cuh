// Offsets from lengths, by a prefix sum (reduce-then-scan):
//
//   offsets[0] = 0,  offsets[i + 1] = lengths[0] + ... + lengths[i]    for i < count
//
// Each block has a contiguous share. A first launch sums each share. In the second, a block starts
// from the sums of the shares before its own, and scans in rounds: each thread sums kScanItems
// lengths, each warp scans those sums by shuffles, and the warps exchange their totals through
// shared memory.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/expression/functions.cuh"
#include "templates/expression/stored.cuh"
#include "templates/ops/jagged_offsets/arguments.h"
#include "templates/segments/segments.cuh"

namespace kiln::device {

template <class Spec>
class Offsets {
 public:
  using Arguments = OffsetsArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const i64 first = block_index() * arguments.per_block;
    const i64 end = min(first + arguments.per_block, arguments.count);
    i64 mine = 0;
    if (arguments.only_sums) {
      for (i64 i = first + thread_index(); i < end; i += kScanThreads)
        mine = plus(mine, length_at(arguments, i));
      const i64 total = sum_over_block(mine).all;
      if (thread_index() == 0) arguments.block_sums[block_index()] = total;
      return;
    }
    for (u32 block = thread_index(); block < block_index(); block += kScanThreads)
      mine = plus(mine, arguments.block_sums[block]);
    i64 start = sum_over_block(mine).all;
    if (first == 0 && thread_index() == 0) *static_cast<Offset*>(arguments.offsets) = 0;
#pragma unroll 1
    for (i64 round = first; round < end; round += kScanThreads * kScanItems)
      start = write_round(arguments, round + thread_index() * kScanItems, end, start);
  }

 private:
  using Length = typename Spec::Length;
  using Offset = typename Spec::Offset;

  struct Sums {
    i64 before;  // Over the threads before this one.
    i64 all;
  };

  // A negative length counts as 0.
  KILN_DEVICE static i64 length_at(const Arguments& arguments, i64 i) {
    const auto* address = static_cast<const Length*>(arguments.lengths) + i * arguments.stride;
    const i64 length = Stored<Length, 1>::load(address).widen()[0];
    if (length < 0) report_bad_data(arguments.fault, FaultKind::kLength, i, length);
    return max<i64>(length, 0);
  }

  // Returns the offset at which the next round starts.
  KILN_DEVICE static i64 write_round(const Arguments& arguments, i64 first, i64 end, i64 start) {
    const auto lengths = generate<kScanItems>(
        [&](int i) { return first + i < end ? length_at(arguments, first + i) : 0; });
    i64 mine = 0;
#pragma unroll
    for (const i64 length : lengths.items) mine = plus(mine, length);
    const Sums sums = sum_over_block(mine);
    i64 offset = plus(start, sums.before);
#pragma unroll
    for (int i = 0; i < kScanItems && first + i < end; ++i) {
      offset = plus(offset, lengths[i]);
      if (offset < 0 || static_cast<Offset>(offset) != offset)
        report_bad_data(arguments.fault, FaultKind::kOffset, first + i, offset);
      static_cast<Offset*>(arguments.offsets)[first + i + 1] = static_cast<Offset>(offset);
    }
    return plus(start, sums.all);
  }

  KILN_DEVICE static Sums sum_over_block(i64 mine) {
    constexpr int kWarps = kScanThreads / kWarpSize;
    const auto through = static_cast<i64>(running_sum<u64>(mine));
    i64* warp_sums = static_shared<i64, kWarps>();
    sync_block();  // Every thread has read the last call's sums.
    if (lane_index() == kWarpSize - 1) warp_sums[warp_index()] = through;
    sync_block();  // Every warp has written its own.
    Sums sums = {minus(through, mine), 0};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp < warp_index()) sums.before = plus(sums.before, warp_sums[warp]);
      sums.all = plus(sums.all, warp_sums[warp]);
    }
    return sums;
  }
};

}  // namespace kiln::device
