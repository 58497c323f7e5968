// Arguments of every cross-entropy kernel. Shared by host and device code.
#pragma once

#include "templates/common/operands.h"

namespace kiln::device {

enum class TargetKind { kNone, kIndex, kProbability };

// A row's loss and its z-loss have different divisors when classes are weighted.
struct Divisors {
  float loss;
  float z_loss;
};

// The words before the top-k and the given classes in a shard's summary of a row.
inline constexpr int kShardHeadWords = 8;

// Pointers are to contiguous tensors. A kernel reads only the members that its options name.
struct CrossEntropyArguments {
  RowShape shape;
  RowView logits;
  i64 logit_stride;  // Between the columns of a row, here and in the next.
  i64 gradient_stride;
  RowView target;
  const void* weight;
  i64 ignore_index;
  i64 target_limit;  // The number of classes, over all shards.
  int columns;
  int class_start;    // The class of the first column.
  int valid_classes;  // The columns that are classes. A shard may have none.
  float label_smoothing;
  float softcap;
  float z_loss;
  RowScalar temperature;

  RowView target_logit;  // If the input is partial lse values: read at the target times the stride.
  i64 target_logit_stride;

  const float* saved_statistics;
  RowScalar grad_output;
  Scalar loss_divisor;
  Scalar z_loss_divisor;
  RowView grad_logits;

  float* row_loss;
  float* row_z_loss;  // If null, the z-loss is added to row_loss.
  float* total_loss;
  Divisors* divisors;  // Where the divisors of a mean are left for the gradient.
  u64* finished_rows;  // A Countdown's word.
  float* lse;          // May be null.
  float* statistics;   // May be null.
  float* entropy;
  i64* argmax;
  i64* rank;

  int top_k;
  int given_count;
  i64* top_classes;
  float* top_log_probs;
  RowView given_classes;
  float* given_log_probs;

  float* shard_summaries;  // Output: this shard's. Or, for a merge, input: those of all the shards.
  int shards;

  Fault* fault;
};

}  // namespace kiln::device
