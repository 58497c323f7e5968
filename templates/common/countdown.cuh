// An arrival counter that tells the last of a launch's parties that it is last, as in a "last block
// done" reduction, but with no earlier kernel to zero the counter.
#pragma once

#include "templates/common/numeric.cuh"

namespace kiln::device {

// The word may start as anything. It is a valid count only while its upper bits are kMark, which
// the first party sets and the last clears, so a finished launch never leaves a stale count.
class Countdown {
 public:
  static constexpr u32 kMaxParties = 255;

  // Construct it early, to hide the atomic's latency. A thread that is not a party passes null.
  KILN_DEVICE explicit Countdown(u64* word)
      : word_(word), seen_(word != nullptr ? atomic_compare_and_swap(word, 0, kMark) : 0) {}

  // Whether this party is the last. If so, it sees what each of the others wrote before this.
  KILN_DEVICE bool arrive(u32 parties) {
    if (word_ == nullptr) return false;
    for (u64 expected = 0; seen_ != expected && (seen_ & ~u64{kMaxParties}) != kMark;) {
      expected = seen_;
      seen_ = atomic_compare_and_swap(word_, expected, kMark);
    }
    if (count_in_order(word_) + 1 != kMark + parties) return false;
    *word_ = 0;
    return true;
  }

 private:
  // Each half is a signalling NaN with a random payload, which no computation yields.
  static constexpr u64 kMark = 0xffa5'93c7'7f9b'6d00;

  u64* word_;
  u64 seen_;
};

}  // namespace kiln::device
