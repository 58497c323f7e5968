// The arguments of the normalising kernels. Host and device both compile this file.
#pragma once

#include "templates/common/operands.h"

namespace kiln::device {

enum class RowFunction { kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm };

// A view or a pointer is null if the call has no such tensor.
struct NormalizeArguments {
  RowShape shape;
  int columns;
  float eps;
  RowView input;  // In a backward call: a norm's input, residual included, or a softmax's output.
  RowView other;  // The residual, or in a backward call the output's gradient.
  RowView sum;    // Of those two, or in a backward call its gradient.
  RowView out;    // In a backward call, the input's gradient.
  const void* weight;
  const void* bias;
  float* statistics;  // A norm's mean and inverse standard deviation, for each row.

  // A backward call's thread groups take every `groups`-th row, and each leaves its sums for the
  // weight's gradient, and then for the bias's, in a row of `partials`.
  u32 groups;
  float* partials;
  void* grad_weight;
  void* grad_bias;
};

// The blocks that add up the partials take so many columns each.
inline constexpr int kSummedColumns = 8;
inline constexpr int kSumThreads = 512;

}  // namespace kiln::device
