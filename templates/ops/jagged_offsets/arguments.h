// The arguments of offsets.cuh's prefix sum. Host and device both compile this file.
#pragma once

#include "templates/common/operands.h"

namespace kiln::device {

// A block scans kScanThreads * kScanItems lengths per round, and its share is whole rounds.
inline constexpr int kScanThreads = 256;
inline constexpr int kScanItems = 4;

struct OffsetsArguments {
  const void* lengths;
  i64 stride;
  i64 count;
  i64 per_block;
  void* offsets;
  i64* block_sums;
  bool only_sums;  // The first of two launches writes block_sums alone.
  Fault* fault;
};

}  // namespace kiln::device
