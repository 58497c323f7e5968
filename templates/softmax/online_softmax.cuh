// Online softmax: a running maximum and a sum of exponentials, gathered in one pass and merged
// between threads. When the maximum rises, the sum is rescaled by exp(old max - new max).
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/pack.cuh"

namespace kiln::device {

// softmax(z * scale), given by max(z) and the log of the sum of exponentials. They are not folded
// into one lse, as a large maximum would swamp the low bits of log_sum.
struct Softmax {
  float scale;
  float max;
  float log_sum;

  KILN_DEVICE float lse() const { return multiply_add(max, scale, log_sum); }
  KILN_DEVICE float log_probability(float z) const {
    return multiply_add(z - max, scale, -log_sum);
  }
  KILN_DEVICE float probability(float z) const {
    return fast_exp2(multiply_add(z - max, scale * kLog2E, -log_sum * kLog2E));
  }
};

// Every sum is relative to the running maximum. kEntropy adds the softmax's own entropy, and kCross
// its cross entropy against a weight q for each element.
template <bool kEntropy, bool kCross>
class OnlineSoftmax {
 public:
  KILN_DEVICE explicit OnlineSoftmax(float scale) : scale_(scale) {}

  // Raises the running maximum. Call it with the largest of some elements before adding them.
  KILN_DEVICE void expect(float max) { raise_max(fmax(max_, max)); }

  // Returns each element's exponential, relative to the running maximum.
  template <int kCount>
  KILN_DEVICE Floats<kCount> add(const Floats<kCount>& z, const Floats<kCount>& q) {
    // Summing the chunk separately limits the rounding error of the running sums.
    OnlineSoftmax part = {scale_, max_};
    const auto powers =
        Floats<kCount>::generate([&](int i) { return part.add_element(z[i], q[i]); });
    add_sums(part);
    return powers;
  }

  KILN_DEVICE void merge(OnlineSoftmax other) {
    expect(other.max_);
    other.raise_max(max_);
    add_sums(other);
  }

  // For serialising: calls visit(float&) for each word of the state.
  template <class Visit>
  KILN_DEVICE void for_each_word(Visit visit) {
    visit(max_);
    visit(sum_);
    if constexpr (kEntropy) visit(moment_);
    if constexpr (kCross) visit(mass_), visit(shortfall_);
  }

  // With kSharesMax, the lanes have the same running maximum already.
  template <int kLanes, bool kSharesMax = false>
  KILN_DEVICE void merge_lanes() {
    if constexpr (!kSharesMax)
      raise_max(reduce_lanes<kLanes>(max_, [](float a, float b) { return fmax(a, b); }));
    sum_ = sum_lanes<kLanes>(sum_);
    if constexpr (kEntropy) moment_ = sum_lanes<kLanes>(moment_);
    if constexpr (kCross) {
      mass_ = sum_lanes<kLanes>(mass_);
      shortfall_ = sum_lanes<kLanes>(shortfall_);
    }
  }

  KILN_DEVICE float max() const { return max_; }
  KILN_DEVICE float sum() const { return sum_; }
  KILN_DEVICE Softmax softmax() const { return {scale_, max_, natural_log(sum_)}; }
  KILN_DEVICE float entropy() const { return natural_log(sum_) - moment_ / sum_ * kLn2; }

  // The sum of q, and the sum of -q ln p.
  KILN_DEVICE float mass() const { return mass_; }
  KILN_DEVICE float cross_entropy() const {
    return shortfall_ * scale_ + mass_ * natural_log(sum_);
  }

 private:
  // The sum starts from -0, which unlike 0 takes no instruction to add to.
  KILN_DEVICE OnlineSoftmax(float scale, float max) : scale_(scale), max_(max), sum_(-0.0F) {}

  KILN_DEVICE void add_sums(const OnlineSoftmax& other) {
    sum_ += other.sum_;
    if constexpr (kEntropy) moment_ += other.moment_;
    if constexpr (kCross) {
      mass_ += other.mass_;
      shortfall_ += other.shortfall_;
    }
  }

  KILN_DEVICE float add_element(float z, float q) {
    const float power = fast_exp2(exponent(z));
    sum_ += power;
    if constexpr (kEntropy) moment_ = multiply_add(power, finite(exponent(z)), moment_);
    if constexpr (kCross) {
      mass_ += q;
      shortfall_ += weighted(q, max_ - z);
    }
    return power;
  }

  // Subtracting first keeps the difference exact when the elements share a large offset.
  KILN_DEVICE float exponent(float z) const { return (z - max_) * (scale_ * kLog2E); }

  // Clamps where 2^exponent is 0 anyway, because 0 times -inf would be NaN.
  KILN_DEVICE static float finite(float exponent) { return fmax(exponent, -256.0F); }

  KILN_DEVICE void raise_max(float max) {
    const float old_max = max_;
    max_ = max;
    const float drop = exponent(old_max);
    const float factor = fast_exp2(drop);
    if constexpr (kEntropy) moment_ = factor * multiply_add(sum_, finite(drop), moment_);
    if constexpr (kCross) shortfall_ += weighted(mass_, max - old_max);
    sum_ *= factor;
  }

  float scale_;
  float max_ = -kLargestFloat;  // Not -inf: a masked element would give -inf - -inf = NaN.
  float sum_ = 0;               // Of 2^exponent.
  float moment_ = 0;            // Of exponent * 2^exponent.
  float mass_ = 0;
  float shortfall_ = 0;  // Of q * (max - z).
};

}  // namespace kiln::device
