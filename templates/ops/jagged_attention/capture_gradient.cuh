// The gradient of a captured tensor, from one block of scores.
#pragma once

#include "templates/common/lanes.cuh"

namespace kiln::device {

// Atomic additions to one element queue up, and neighbouring scores mostly share theirs: a slope,
// or a clamped distance. So a thread sums a run of such terms first, and a warp its lanes' last
// runs.
class CaptureGradient {
 public:
  KILN_DEVICE explicit CaptureGradient(float* elements) : elements_(elements) {}

  KILN_DEVICE void add(int index, float term) {
    if (term == 0) return;
    if (index != index_) {
      write();
      index_ = index;
      sum_ = 0;
    }
    sum_ += term;
  }

  // On a whole warp.
  KILN_DEVICE void finish() {
    const int highest = reduce_lanes<kWarpSize>(index_, [](int a, int b) { return max(a, b); });
    if (ballot(index_ >= 0 && index_ != highest) == 0) {
      sum_ = sum_lanes<kWarpSize>(sum_);
      index_ = lane_index() == 0 ? highest : -1;
    }
    write();
  }

 private:
  KILN_DEVICE void write() const {
    if (index_ >= 0) atomic_add(elements_ + index_, sum_);
  }

  float* elements_;
  int index_ = -1;  // None yet.
  float sum_ = 0;
};

}  // namespace kiln::device
