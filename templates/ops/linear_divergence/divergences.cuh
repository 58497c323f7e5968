// The terms of three divergences, for one class with the student's probability p and the teacher's
// q. Each has the same three functions:
//
//   loss      its part of the row's loss
//   mean      its part of a mean over p that the gradient subtracts, if kIsCentred
//   gradient  by the student's z, given that mean
//
// Training drives p towards q, and a sum of q ln(q / p) is then mostly the rounding error of the
// two lse values. So each KL term also has p - q, which sums to 0. That makes it at least 0, and
// second order in any error.
#pragma once

#include "templates/common/numeric.cuh"

namespace kiln::device {

struct ClassPair {
  KILN_DEVICE ClassPair(float log_p, float log_q)
      : p(fast_exp2(log_p * kLog2E)),
        q(fast_exp2(log_q * kLog2E)),
        log_ratio(log_p == log_q ? 0 : log_p - log_q) {}

  float p;
  float q;
  float log_ratio;  // ln(p / q). It is 0 for a class that both sides mask.
};

// (e^x - 1 - x) / x^2, while x^2 is under the limit.
inline constexpr float kSeriesLimit = 0.125F;

KILN_DEVICE float exp_series(float x) {
  float series = 1.0F / 5040;
  series = multiply_add(series, x, 1.0F / 720);
  series = multiply_add(series, x, 1.0F / 120);
  series = multiply_add(series, x, 1.0F / 24);
  series = multiply_add(series, x, 1.0F / 6);
  return multiply_add(series, x, 1.0F / 2);
}

// a ln(a / b) - a + b, where x = ln(b / a). That is a (e^x - 1 - x).
KILN_DEVICE float kl_term(float a, float b, float x) {
  const float near = a * (x * x) * exp_series(x);
  const float far = b - a - weighted(a, x);
  return x * x < kSeriesLimit ? near : far;
}

// ln(1 + x), for x within 1/8 of 0.
KILN_DEVICE float log_series(float x) {
  float series = -1.0F / 8;
#pragma unroll
  for (int n = 7; n > 1; --n) series = multiply_add(series, x, (n % 2 == 0 ? -1.0F : 1.0F) / n);
  return multiply_add(x * x, series, x);
}

// KL(q || p)
struct ForwardKl {
  static constexpr bool kIsCentred = false;

  KILN_DEVICE static float loss(const ClassPair& c) { return kl_term(c.q, c.p, c.log_ratio); }
  KILN_DEVICE static float gradient(const ClassPair& c, float /*mean*/) { return c.p - c.q; }
};

// KL(p || q)
struct ReverseKl {
  static constexpr bool kIsCentred = true;

  KILN_DEVICE static float loss(const ClassPair& c) { return kl_term(c.p, c.q, -c.log_ratio); }
  KILN_DEVICE static float mean(const ClassPair& c) { return weighted(c.p, c.log_ratio); }
  KILN_DEVICE static float gradient(const ClassPair& c, float mean) {
    return weighted(c.p, c.log_ratio - mean);
  }
};

// beta KL(q || m) + (1 - beta) KL(p || m), where m = (1 - beta) p + beta q.
struct JensenShannon {
  static constexpr bool kIsCentred = true;

  float beta;

  KILN_DEVICE float loss(const ClassPair& c) const {
    const float m = multiply_add(beta, c.q, (1 - beta) * c.p);
    const Mixture logs = mixture(c);
    return beta * kl_term(c.q, m, logs.over_q) + (1 - beta) * kl_term(c.p, m, logs.over_p);
  }
  KILN_DEVICE float mean(const ClassPair& c) const { return weighted(c.p, -mixture(c).over_p); }
  KILN_DEVICE float gradient(const ClassPair& c, float mean) const {
    return (1 - beta) * weighted(c.p, -mixture(c).over_p - mean);
  }

 private:
  struct Mixture {
    float over_p;  // ln(m / p)
    float over_q;
  };

  // Relative to the larger of the two, so that nothing overflows. The library's expm1 and log1p
  // would make the kernel bound by instructions, so series take their place, each computed with no
  // branch.
  KILN_DEVICE Mixture mixture(const ClassPair& c) const {
    const bool p_is_larger = c.log_ratio >= 0;
    const float gap = p_is_larger ? c.log_ratio : -c.log_ratio;
    const float larger = p_is_larger ? 1 - beta : beta;
    const float smaller = p_is_larger ? beta : 1 - beta;
    const float ratio = fast_exp2(-gap * kLog2E);
    const float small_change = multiply_add(gap * gap, exp_series(-gap), -gap);
    const float drop = smaller * (gap * gap < kSeriesLimit ? small_change : ratio - 1);
    const float near = log_series(drop);
    const float far = kLn2 * fast_log2(multiply_add(smaller, ratio, larger));
    const float over_larger = drop > -0.125F ? near : far;
    const float over_smaller = over_larger + gap;
    return p_is_larger ? Mixture{over_larger, over_smaller} : Mixture{over_smaller, over_larger};
  }
};

}  // namespace kiln::device
