// Arguments of the kernels of fused linear cross entropy. Shared by host and device code.
//
//   logits = X * W^T + bias   input X [rows, features], classifier W [classes, features]
//   dX = G * W,  dW = G^T * X,  dbias = the column sums of G, where G is the logits' gradient
//
// A row is one hidden state. A slot is one prediction: a row that is not shifted out, at one of the
// classifier's positions. A row is active if it has a slot that is not ignored. Active rows are
// packed together, and a launch works on a block of those and a block of the classes. The entries
// are that block of G, or the stored exponentials that stand in for it (summarise_logits.cuh).
#pragma once

#include "templates/gemm/arguments.h"
#include "templates/softmax/arguments.h"

namespace kiln::device {

// What the forward pass saves of a slot for the backward pass.
struct SlotStatistics {
  float reference;  // Subtracted before exp, in place of Softmax::max. Near the largest logit.
  float log_sum;
  float target_log_probability;
  float mass;
};

// The upstream gradients of a slot's given_log_probs.
struct GivenSums {
  float sum;
  float size;  // The sum of their absolute values.
};

// What the GEMM epilogues need of a packed row. With p for the softmax and q for the target's
// weights, the gradient of a logit is
//   row_factor * (p * (p_factor - log_factor * ln p) - q_factor * q)
struct alignas(16) PackedRow {
  int target;          // Its column, or -1 if it has none in this shard.
  float target_logit;  // After softcap, or -inf.
  float scale;         // One over the temperature.
  float row_factor;

  float reference;
  float log_sum;
  float p_factor;
  float q_factor;

  float log_factor;
  float target_entry;         // The target logit's gradient, computed apart to avoid cancellation.
  const void* probabilities;  // Null for a row that does not count.

  // Label smoothing's share of every class, if StoredGradient has left that out of the entries. The
  // gradient is then row_factor * entry - floor * the class's weight.
  float floor;
  float floor_over_factor;
};

// Gradient filtering keeps or drops G in mask blocks. One thread block decides for a group of
// kGroupRows x kGroupClasses, which is made of whole mask blocks and of whole GEMM tiles.
inline constexpr int kGroupRows = 256;
inline constexpr int kGroupClasses = 768;
inline constexpr int kSmallestMaskBlock = 128;

struct FilterArguments {
  float threshold;
  void* mean_input;
  u64* keys;       // Sort keys, with room for two for each class.
  u32* classes;    // The class in each column of the GEMMs. Null without filtering.
  u32* columns;    // The column of each class.
  BlockMask mask;  // From the launch's first row and class. It keeps all unless the launch filters.
  float* dropped_masses;  // [rows / kGroupRows][classes / kGroupClasses]
  float* report;

  // See gather_outliers.cuh. They are null unless the classes can still be moved.
  bool* outliers;  // For each column.
  bool* crowded;   // For each column of mask blocks: whether more than outliers keep it.
};

// Scalars that one kernel leaves for another.
struct LinearState {
  Divisors divisors;
  int active_rows;
  int splits;
  float entry_scale;  // A power of two that brings the logits' gradient into fp16's range.
  float inverse_entry_scale;
  bool reuses_kept;  // A backward call has found the exponentials that it was given unspent.
  int kept_tile_columns;
  GemmCounterRing gemms;
};

// A forward call can keep its exponentials for a backward call, in a buffer that starts with this.
// Then, for each of the first active rows, come its entries and its anchors (summary.cuh). A
// backward call that writes over more than the targets' entries marks them spent, and a second one
// recomputes.
struct KeptHeader {
  static constexpr u64 kUnspent = 0x6b69'6c6e'2d65'7870;

  u64 mark;
  int rows;  // With the padding that was written.
  int tile_columns;
};

struct LinearArguments {
  CrossEntropyArguments slots;  // Its shape is that of the slots, and it has no logits.
  RowScalar grad_lse;
  RowScalar grad_entropy;
  i64 probability_stride;  // Between the classes of a probability target.
  float* correct;          // 1 where the best class is the target.
  SlotStatistics* statistics;

  RowShape rows;
  RowView input;
  RowView grad_input;
  int features;
  u32 sequence;  // The last `shift` of each `sequence` rows have no slots.
  u32 shift;
  u32 positions;

  // Of the launch's position. The vectors are fp32 copies with room to read past their end.
  u32 position;
  Matrix classifier;
  const float* bias;
  float* column_bias;  // In the order of the GEMMs' columns.
  const float* class_weights;

  LinearState* state;
  u32* order;  // Every row, the active ones first and in their own order. If null, all count as
               // active.
  Extent block_rows;
  int first_class;
  int block_classes;
  int tile_columns;  // The tile N of the GEMM that summarises the logits.
  bool pads_block;   // The GEMMs cannot read the count of active rows, and so take the whole block.

  PackedRow* packed_rows;
  Matrix packed_input;
  Matrix packed_classifier;
  // The A operand of the gradient GEMMs: G, or exponentials in its place. It may have fewer rows
  // than the block, if only some are kept, or none.
  Matrix entries;
  Matrix anchors;        // Beside stored exponentials: one for each tile, of all the classes.
  KeptHeader* kept;      // May be null.
  int kept_rows;         // That the buffer has room for.
  bool fills_kept;       // This is the forward call.
  bool has_kept_block;   // In a backward call: the block's entries are the kept ones.
  bool has_fresh_input;  // packed_input has not been scaled since it was packed.
  bool streams;          // The dX GEMM takes the entries before the softmax denominators are known.
  Matrix logits;         // fp32, after softcap, if the GEMM's Spec has kStoresLogits.
  float* summaries;      // [tile][word][row], with as many rows as packed_input has.
  int summary_words;
  Matrix input_sums;
  const float* classifier_sum;  // Of its weighted rows. If not null, floors may be left out.
  StoreArguments grad_bias;
  FilterArguments filter;

  RowView grad_given;  // The upstream gradient of given_log_probs.
  GivenSums* given_sums;
  float* mean_logit;
  float* log_sum_sq_probs;
};

// One round of a merge sort of the classes: it merges each kSortWays runs of `run` keys.
inline constexpr int kSortWays = 8;

struct SortArguments {
  const u64* from;
  u64* to;  // Null in the last round, which writes the rest instead.
  int count;
  int run;
  u32* classes;
  u32* columns;
  const float* bias;  // May be null.
  float* column_bias;
  bool* outliers;  // These two are cleared, and may be null.
  bool* crowded;
};

// sums[part, :] = the sum over a part of the rows of factor[row] * from[row, :]
struct ColumnSumArguments {
  Matrix from;  // In whole, aligned vectors.
  Extent rows;
  const float* factors;  // Null stands for ones.
  int factor_stride;
  Matrix sums;
};

// Copies a matrix into another type and layout.
struct ConvertArguments {
  Matrix from;
  i64 from_column_stride;
  Matrix to;  // In whole, aligned vectors.
};

}  // namespace kiln::device
