// A row's target distribution.
//
// Every kind of target is a weight q for each class, and the loss is -sum(q * ln p). q has two
// parts: the spike, which is one-hot at an index target, and the spread, which is dense and comes
// from label smoothing or probability targets. Its mass is sum(q).
#pragma once

#include "templates/common/operands.cuh"
#include "templates/common/pack.cuh"
#include "templates/softmax/arguments.h"

namespace kiln::device {

// Whether a class is among the columns of this shard. Without shards, all the classes are.
KILN_DEVICE bool is_in_shard(const CrossEntropyArguments& arguments, i64 class_index) {
  return static_cast<u64>(class_index) - arguments.class_start <
         static_cast<u64>(arguments.valid_classes);
}

// A row's index target, with its range check. With other kinds of target, it is never ignored,
// usable or bad.
template <class Spec>
struct IndexTarget {
  i64 value = 0;

  KILN_DEVICE IndexTarget(const CrossEntropyArguments& arguments, const RowIndex& row)
      : arguments_(arguments) {
    if constexpr (kExists) value = *row.in<const typename Spec::Target>(arguments.target);
  }

  KILN_DEVICE bool ignored() const { return kExists && value == arguments_.ignore_index; }
  KILN_DEVICE bool usable() const { return kExists && !ignored() && in_range(); }
  KILN_DEVICE bool bad() const { return kExists && !ignored() && !in_range(); }

  // -1 unless it is usable and in this shard.
  KILN_DEVICE int column() const {
    return usable() && is_in_shard(arguments_, value)
               ? static_cast<int>(value) - arguments_.class_start
               : -1;
  }

  // The row's share of a mean's divisor.
  KILN_DEVICE float weight() const {
    if constexpr (Spec::kWeighted) {
      if (usable())
        return to_float(static_cast<const typename Spec::Weight*>(arguments_.weight)[value]);
    }
    return ignored() ? 0 : 1;
  }

 private:
  static constexpr bool kExists = Spec::kTargetKind == TargetKind::kIndex;

  KILN_DEVICE bool in_range() const {
    return static_cast<u64>(value) < static_cast<u64>(arguments_.target_limit);
  }

  const CrossEntropyArguments& arguments_;
};

// A bad temperature gives NaN, and so do the row's results. `reports` is true on the one thread
// that records the fault.
template <class Spec>
KILN_DEVICE float inverse_temperature(const CrossEntropyArguments& arguments, const RowIndex& row,
                                      bool reports) {
  if constexpr (!Spec::kTemperature) return 1;
  const float temperature = row.read(arguments.temperature);
  if (temperature >= kSmallestNormalFloat && temperature <= kLargestFloat) return 1 / temperature;
  if (reports) report_fault(arguments.fault, FaultKind::kTemperature, row, bits_of(temperature));
  return not_a_number();
}

template <class Spec>
class RowTarget {
 public:
  static constexpr bool kHasSpike = Spec::kTargetKind == TargetKind::kIndex;
  static constexpr bool kHasProbabilities = Spec::kTargetKind == TargetKind::kProbability;
  static constexpr bool kHasSpread = kHasProbabilities || Spec::kSmoothed;

  // Whether the sum of the spread part takes a pass over the row to find.
  static constexpr bool kMassIsSummed = kHasProbabilities || (Spec::kSmoothed && Spec::kWeighted);

  KILN_DEVICE RowTarget(const CrossEntropyArguments& arguments, const RowIndex& row,
                        const IndexTarget<Spec>& index) {
    if constexpr (Spec::kWeighted)
      weights_ =
          static_cast<const typename Spec::Weight*>(arguments.weight) + arguments.class_start;
    if constexpr (Spec::kSmoothed) {
      smoothing_ = arguments.label_smoothing;
      floor_ = smoothing_ / static_cast<float>(arguments.target_limit);
    }
    if constexpr (kHasSpike) spike_ = (1 - smoothing_) * index.weight();
    if constexpr (kHasProbabilities)
      probabilities_ = row.in<const typename Spec::Target>(arguments.target);
  }

  // Brings the first `width` probabilities into the L2 cache, as spread() waits for each load.
  template <class ThreadGroup>
  KILN_DEVICE void prefetch(int width) const {
    constexpr int kPerSector = 32 / sizeof(typename Spec::Target);
#pragma unroll 1
    for (int sector = ThreadGroup::member();
         kHasProbabilities && sector < ceil_div(width, kPerSector); sector += ThreadGroup::kSize)
      prefetch_line(probabilities_ + sector * kPerSector);
  }

  KILN_DEVICE float spike() const { return spike_; }

  template <int kCount>
  KILN_DEVICE Floats<kCount> spread(int column) const {
    auto q = Floats<kCount>::generate([&](int) { return floor_; });
    if constexpr (kHasProbabilities) {
      q = load_floats<kCount>(probabilities_ + column);
      if constexpr (Spec::kSmoothed) {
        q = q.generate([&](int i) { return multiply_add(1 - smoothing_, q[i], floor_); });
      }
    }
    if constexpr (kHasSpread && Spec::kWeighted) {
      const auto weights = load_floats<kCount>(weights_ + column);
      q = q.generate([&](int i) { return q[i] * weights[i]; });
    }
    return q;
  }

  // The sum of all of q, given that of the spread part if kMassIsSummed.
  KILN_DEVICE float mass(float summed) const {
    return spike_ + (kMassIsSummed ? summed : smoothing_);
  }

 private:
  const typename Spec::Weight* weights_ = nullptr;
  const typename Spec::Target* probabilities_ = nullptr;
  float smoothing_ = 0;
  float floor_ = 0;
  float spike_ = 0;
};

}  // namespace kiln::device
