// What the attention kernels are launched with. Both sides compile this file.
//
// A pass keeps a tile of its *own* rows in shared memory, and streams the *other* rows past it.
//
//   Pass      Own         Other       Results
//   forward   Q           K, V        out
//   queries   Q, dOut     K, V        dQ
//   keys      K, V        Q, dOut     dK, dV
//
// So each result has one writer, which adds in a fixed order.
#pragma once

#include "templates/segments/arguments.h"
#include "templates/segments/tile_view.h"

namespace kiln::device {

inline constexpr int kMaxCaptures = 8;

// A tensor or a number that an expression names.
struct Capture {
  const void* data;  // Null for a number. Otherwise it has an element, even if the tensor has none.
  union {
    i64 integer;
    float real;
  };
  float* gradient;  // Contiguous.
  int extents[kMaxSubscripts];
  int strides[kMaxSubscripts];
};

// Own position i sees the others from i - before to i + after. With `aligns_ends`, both are counted
// from the ends of their segments.
struct Band {
  int before;
  int after;
  bool aligns_ends;
};

struct Dropout {
  u32 threshold;     // A weight is dropped if its random word is below this.
  const i64* state;  // The seed and the offset, unless it is null.
  i64 seed;
  i64 offset;
};

struct AttentionArguments {
  GridOperand own[2];
  GridOperand other[2];
  MatrixGrid results[2];  // Here and in the next two, null data is not wanted.
  MatrixGrid lse;
  MatrixGrid statistics;  // Each query's largest score, and the log2 of its weights' sum.
  const float* deltas;    // [rows, query_heads]; see deltas.cuh.
  Segments own_segments;
  Segments other_segments;
  Band band;
  int query_heads;
  int group;  // Query heads that share a key head.
  float scale;
  float weight_scale;  // Dropout's included.
  Dropout dropout;
  u32* tickets;  // It starts as 0, and deals out the jobs.
  u32 max_jobs;  // More than a valid structure has.
  Fault* fault;
  Capture captures[kMaxCaptures];
};

// Shared memory for each query of a stage of the keys pass, for all the barriers and notes of the
// warpgroup driver, and for the little that the portable one has in their place.
inline constexpr int kQueryFactBytes = 16;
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
