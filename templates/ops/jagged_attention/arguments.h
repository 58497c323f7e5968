// The arguments of the attention kernels. Host and device both compile this file.
//
// A pass keeps one tile of its *resident* operands in shared memory, and *streams* the rest past
// it.
//
//   Pass      Resident    Streamed    Results
//   forward   Q           K, V        out
//   queries   Q, dOut     K, V        dQ
//   keys      K, V        Q, dOut     dK, dV
//
// So each of these results has one writer, which adds in a fixed order and needs no atomics.
#pragma once

#include "templates/segments/arguments.h"
#include "templates/segments/tile_view.h"

namespace kiln::device {

inline constexpr int kMaxCaptures = 8;

// A tensor or a scalar that score_mod or mask_mod reads.
struct Capture {
  const void* data;  // Null for a scalar. Even an empty tensor has one readable element.
  union {
    i64 integer;
    float real;
  };
  float* gradient;  // Contiguous.
  int extents[kMaxSubscripts];
  int strides[kMaxSubscripts];
};

// The sliding window, which also expresses a causal mask: resident position i sees the streamed
// positions from i - before to i + after. With `aligns_ends` (bottom-right alignment), both are
// counted from the ends of their segments.
struct Window {
  int before;
  int after;
  bool aligns_ends;
};

struct Dropout {
  u32 threshold;     // A weight is dropped if its random word is below this.
  const i64* state;  // If not null, the seed and the offset, in place of the next two.
  i64 seed;
  i64 offset;
};

struct AttentionArguments {
  GridOperand resident[2];
  GridOperand streamed[2];
  MatrixGrid results[2];  // Here and in the next two, null data means that it is not wanted.
  MatrixGrid lse;
  MatrixGrid statistics;  // Each query's largest score, and the log2 of its weights' sum.
  const float* deltas;    // [rows, query_heads]; see deltas.cuh.
  Segments resident_segments;
  Segments streamed_segments;
  Window window;
  int query_heads;
  int group;  // Query heads per key head, for grouped-query attention (GQA).
  float scale;
  float weight_scale;  // Multiplies every weight. It includes dropout's 1 / (1 - p).
  Dropout dropout;
  u32* tickets;  // The atomic counter from which blocks draw jobs. It starts as 0.
  u32 max_jobs;  // More than valid offsets can give.
  Fault* fault;
  Capture captures[kMaxCaptures];
};

// Bytes of shared memory: for each query's row stats in a stage of the keys pass, for the warpgroup
// driver's barriers and notes, and for the portable driver's ticket.
inline constexpr int kRowStatsBytes = 16;
inline constexpr int kNoteBytes = 1024;
inline constexpr int kTicketBytes = 64;

struct DeltaArguments {
  MatrixGrid out;
  MatrixGrid grad_output;
  MatrixGrid grad_lse;  // Its data may be null.
  float* deltas;
};

inline constexpr int kDeltaThreads = 256;
inline constexpr int kLanesPerDelta = 8;

}  // namespace kiln::device
