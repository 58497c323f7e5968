// The arguments of the attention kernels. Host and device both compile this file.
//
// They are FlashAttention over variable-length (jagged) sequences, with FlexAttention's score_mod
// and mask_mod. For each segment and head:
//
//   out = softmax(mask(score_mod(scale * Q K^T))) V
//
// Q is [query rows, query heads, kHeadSize], K is [key rows, key heads, kHeadSize], and V is the
// same with kValueSize. Scores exist only in registers, one tile at a time. One warp's arithmetic
// on them is in forward.cuh and backward.cuh, and the main loops are in warpgroup_forward.cuh,
// warpgroup_backward.cuh, fused_backward.cuh, portable_passes.cuh and decode.cuh.
//
// A pass keeps one tile of its *resident* operands in shared memory, and *streams* the rest past
// it.
//
//   Pass      Resident    Streamed    Results
//   forward   Q           K, V        out
//   decode    Q           K, V        out, for the segments with few queries
//   queries   Q, dOut     K, V        dQ
//   keys      K, V        Q, dOut     dK, dV
//   fused     K, V        Q, dOut     dK, dV and terms of dQ
//
// The fused pass's jobs take turns at dQ. Every other result has one writer.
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

// Where the fused pass adds up dQ in fp32; see query_sums.cuh.
struct QuerySums {
  float* tiles;
  u32* turns;    // For each tile, how many terms it has. They start as 0.
  u32 max_turn;  // 1 lets all terms but the first come in any order.
};

// How the jobs of a keys pass share a group's query heads; see split_sums.cuh.
struct HeadSplits {
  int count;
  float* partials;
  u64* arrivals;  // Two for each warp's rows. They start as 0.
};

// A paged cache of keys and values; see bands.cuh. Their grids' batch axis is the pages. Their
// Segments have only lengths, with `rows` for the most that a row of the table can name.
struct Pages {
  Indices table;
  i64 table_stride;
  int shift;          // log2 of a page's rows.
  int rows_apart[2];  // For TMA, which sees each operand's pages as packed rows.
};

// The smallest page, and the most queries of a segment that the decode pass takes.
inline constexpr int kBandRows = 16;
inline constexpr int kDecodeRows = 16;

// The decode pass cuts a segment's keys into pieces of at least this many.
inline constexpr int kFewestPieceRows = 128;

struct DecodePlace {
  u32 pieces;
  u32 first_partial;
};

// The merge gives a warp to each head of a segment with 2 to kFewPieces pieces, and a block to each
// head of one with more.
inline constexpr int kFewPieces = 32;

struct SplitSegments {
  u32 few;
  u32 many;
};

// What decode_schedule.cuh leaves in the workspace. Jobs and partials are counted for one key head.
struct DecodeSchedule {
  int max_rows;         // kDecodeRows, or 0 if the call has no decode pass.
  u32 max_partials;     // For all the heads.
  i32* first_jobs;      // [segments + 1]
  DecodePlace* places;  // [segments]
  SplitSegments* split;
  u32* split_numbers;  // [segments]: those with few pieces from the front, and the rest from the
                       // back.
  float* partials;
};

struct AttentionArguments {
  GridOperand resident[2];
  GridOperand streamed[2];
  MatrixGrid results[2];  // Here and in the next two, null data means that it is not wanted.
  MatrixGrid lse;
  MatrixGrid statistics;  // Each query's shift and offset; see row_stats.cuh.
  const float* deltas;    // [rows, query_heads]; see deltas.cuh.
  const u32* has_shifts;  // Whether any query has one.
  Segments resident_segments;
  Segments streamed_segments;
  Window window;
  int query_heads;
  int group;  // Query heads per key head, for grouped-query attention (GQA).
  float scale;
  float to_log2;       // See row_stats.cuh.
  float weight_scale;  // Multiplies every weight. It includes dropout's 1 / (1 - p).
  Dropout dropout;
  const float* sinks;  // If not null, a logit for each query head.
  QuerySums query_sums;
  HeadSplits splits;
  u32* tickets;  // The atomic counter from which blocks draw jobs. It starts as 0.
  u32 max_jobs;  // More than valid offsets can give.
  u32 blocks;    // In the grid.
  Fault* fault;
  Capture captures[kMaxCaptures];
  Pages pages;
  DecodeSchedule decode;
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
  MatrixGrid statistics;
  float* deltas;
  u32* has_shifts;  // It starts as 0.
};

inline constexpr int kDeltaThreads = 256;
inline constexpr int kLanesPerDelta = 8;

struct SinkArguments {
  MatrixGrid statistics;
  const float* deltas;
  const float* sinks;
  float* grad_sinks;
  float to_log2;
};

inline constexpr int kSinkThreads = 1024;

}  // namespace kiln::device
