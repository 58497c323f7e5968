// The arguments of the sampling kernels. Host and device both compile this file.
//
// A token is drawn by the Gumbel-max trick: it is the class with the highest *score*,
//
//   z / temperature + noise(seed, offset, class)
//
// among those that truncation keeps. No order of sums enters into that, so it depends on nothing
// but the row. The kernels are:
//
//   prepare.cuh                   reads and checks each row's settings
//   epilogue.cuh, summarise.cuh   reduce each *strip* of classes, in a GEMM or from memory
//   draw.cuh                      merges a row's strips, truncates it and writes its outputs
#pragma once

#include "templates/gemm/arguments.h"
#include "templates/segments/arguments.h"

namespace kiln::device {

inline constexpr int kStripClasses = 128;

// One value for all rows, unless `data` has them.
template <class T>
struct Setting {
  const void* data;
  i64 stride;
  bool wide;  // Its integers have 64 bits.
  T value;
};

struct alignas(16) RowSettings {
  u32 key[2];          // Of its noise.
  float logit_factor;  // With the next, they give the score times min(temperature, 1),
  float noise_factor;  // which stays finite at any temperature, and is z at 0.
  float temperature;   // NaN if a setting is bad.
  float top_p;
  float min_p;
  int top_k;  // 0 if it keeps every class.
};

struct alignas(16) StripSummary {
  float max;    // NaN if any logit is.
  float sum;    // Of exp((z - max) / temperature).
  float logit;  // Of the column with the best score,
  int column;   // which is -1 if all are excluded.
};

// [rows, count] each. Absent factors are 1, and absent addends 0.
struct Penalties {
  Indices classes;
  const float* factors;
  const float* addends;
  int count;
};

// A launch has a block of the rows. Only `logits`, `summaries` and `stored` start at its first.
struct SampleArguments {
  int first_row;
  int rows;
  int classes;
  int class_start;  // The class of the first column.
  bool is_shard;
  float softcap;
  Matrix logits;
  const void* bias;
  Matrix allowed;
  Penalties penalties;
  i64 penalty_limit;  // No class is this high.

  Setting<float> temperature;
  Setting<float> top_p;
  Setting<float> min_p;
  Setting<i64> top_k;
  Setting<i64> seed;
  Setting<i64> seed_offset;

  RowSettings* settings;
  StripSummary* summaries;  // [rows, strips]
  Matrix stored;            // fp32 logits, after all but the temperature, in whole strips.
  GemmCounterRing* gemms;
  float* loss_temperatures;  // For a loss that gives the tokens' log-probabilities.

  i64* token;
  float* log_prob;  // May be null, as may the rest.
  float* lse;
  float* score;
  int top_count;
  i64* top_classes;
  float* top_log_probs;
  Fault* fault;
};

}  // namespace kiln::device
