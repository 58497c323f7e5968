// Accumulates the gradient of a tensor that score_mod reads, such as a learned bias, with atomic
// adds.
#pragma once

#include "templates/common/lanes.cuh"

namespace kiln::device {

// Atomics on one address serialise, and adjacent scores mostly read the same element, such as an
// ALiBi slope or the bias of a clamped distance. So a thread sums each run of terms for one element
// first, and a warp combines its lanes' last runs if they are all for the same element.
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

  // A whole warp calls this.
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
