// Four lanes' share of one strip of one row, as a GEMM's epilogue holds it or as it is loaded.
#pragma once

#include "templates/ops/sample/score.cuh"

namespace kiln::device {

KILN_DEVICE int count_strips(const SampleArguments& arguments) {
  return ceil_div(arguments.classes, kStripClasses);
}

// kCount logits from any address, with -inf from column `end` on.
template <int kCount, class T>
KILN_DEVICE Floats<kCount> load_logits(const T* row, int column, int end) {
  constexpr int kAtOnce = min<int>(kCount, kWidestAccess / sizeof(T));
  if (column + kCount <= end && Pack<T, kAtOnce>::is_aligned(row + column)) {
    Floats<kCount> logits;
#pragma unroll
    for (int i = 0; i < kCount; i += kAtOnce) {
      const auto some = Pack<T, kAtOnce>::load(row + column + i).unpack();
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) logits[i + j] = some[j];
    }
    return logits;
  }
  return Floats<kCount>::generate([&](int i) {
    const float logit = to_float(row[min(column + i, end - 1)]);
    return column + i < end ? logit : -infinity();
  });
}

// The lanes take runs of kRun columns in turn. Whole warps call its methods. A strip that does not
// `exist` writes nothing, but must be one that does.
template <class Spec, int kRun>
class StripLanes {
 public:
  static constexpr int kCount = kStripClasses / 4;
  using Logits = Floats<kCount>;

  // `row` counts from the launch's first.
  KILN_DEVICE StripLanes(const SampleArguments& arguments, int row, int strip, bool exists)
      : arguments_(arguments),
        row_(row),
        strip_(strip),
        own_(lane_index() % 4 * kRun),
        exists_(exists) {}

  KILN_DEVICE int column(int j) const { return strip_ * kStripClasses + own_ + offset(j); }

  // Masks the logits, and then stores and summarises them as the plan asks.
  KILN_DEVICE void finish(Logits z) const {
    exclude(z);
    if constexpr (Spec::kStores) store(z);
    if constexpr (Spec::kSummarises) summarise(z);
  }

 private:
  KILN_DEVICE static constexpr int offset(int j) { return j / kRun * 4 * kRun + j % kRun; }

  // A bit for each of 32 columns that is a class, and is allowed.
  KILN_DEVICE u32 kept_from(int first) const {
    const int left = arguments_.classes - first;
    u32 kept = left >= 32 ? ~0U : (1U << max(left, 0)) - 1;
    if constexpr (Spec::kMasks) {
      const Matrix& allowed = arguments_.allowed;
      const u32 word = static_cast<u32>(arguments_.class_start + (left > 0 ? first : 0)) / 32;
      kept &= static_cast<const u32*>(
          allowed.data)[(arguments_.first_row + row_) * allowed.stride + word];
    }
    return kept;
  }

  KILN_DEVICE void exclude(Logits& z) const {
    const int first = strip_ * kStripClasses;
    if (!Spec::kMasks && first + kStripClasses <= arguments_.classes) return;
    u32 kept[kStripClasses / 32];
#pragma unroll
    for (int i = 0; i < kStripClasses / 32; ++i) kept[i] = kept_from(first + 32 * i) >> own_;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      if ((kept[offset(j) / 32] >> offset(j) % 32 & 1) == 0) z[j] = -infinity();
    }
  }

  KILN_DEVICE void store(const Logits& z) const {
    constexpr int kAtOnce = min(kRun, 4);
    float* const row =
        static_cast<float*>(arguments_.stored.data) + row_ * arguments_.stored.stride;
#pragma unroll
    for (int j = 0; j < kCount; j += kAtOnce) {
      const auto run = Floats<kAtOnce>::generate([&](int i) { return z[j + i]; });
      if (exists_) Pack<float, kAtOnce>::round(run).store(row + column(j));
    }
  }

  KILN_DEVICE void summarise(const Logits& z) const {
    const RowSettings settings = arguments_.settings[arguments_.first_row + row_];
    Leader leader;
    float best = -infinity();
    int best_offset = -1;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const float score = score_of(settings, z[j], arguments_.class_start + column(j));
      leader.max = maximum(leader.max, z[j]);
      leader.logit = score > best ? z[j] : leader.logit;
      best_offset = score > best ? offset(j) : best_offset;
      best = fmax(best, score);
    }
    if (best_offset >= 0) leader.score = Ranked::of(best, column(0) + best_offset);
    leader.merge_lanes<4>();
    float sum = 0;
    if constexpr (Spec::kSums) {
      const float top = fmax(leader.max, -kLargestFloat);  // As -inf - -inf is NaN.
      const float unit = inverse_temperature(settings) * kLog2E;
      sum = sum_lanes<4>(z.generate([&](int j) { return fast_exp2((z[j] - top) * unit); }).sum());
    }
    if (!exists_ || own_ != 0) return;
    arguments_.summaries[i64{row_} * count_strips(arguments_) + strip_] = {
        leader.max, sum, leader.logit, leader.score.column()};
  }

  const SampleArguments& arguments_;
  int row_;
  int strip_;
  int own_;  // This lane's first column in the strip.
  bool exists_;
};

}  // namespace kiln::device
