// The strips (strips.cuh) of a block's part of a row that is in RowSlices. A strip is what a few
// neighbouring lanes take in a few batches, so in a wide row it is made of whole sectors.
#pragma once

#include "templates/softmax/row_slice.cuh"

namespace kiln::device {

template <class Spec, class T>
class SliceStrips {
  using Slice = RowSlice<Spec, T>;
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;

 public:
  KILN_DEVICE explicit SliceStrips(const Slice& slice) : slice_(slice) {}

  // The slice's preview calls this. The other methods need a barrier after that.
  KILN_DEVICE void note(float max) {
    if (batches_ * Slice::kBatch >= slice_.steps()) return;  // It is the fringe's.
    max = reduce_lanes<kLanes>(max, fmax);
    running_ = batches_ % kBatchesEach == 0 ? max : fmax(running_, max);
    if (lane_index() % kLanes == 0)
      maxima()[batches_ / kBatchesEach * kAcross + Group::local_member() / kLanes] = running_;
    ++batches_;
  }

  KILN_DEVICE int count() const { return ceil_div(batches_, kBatchesEach) * kAcross; }
  KILN_DEVICE float max(int strip) const { return maxima()[strip]; }
  KILN_DEVICE int chunks() const { return kStepsEach * kLanes; }

  KILN_DEVICE auto load(u32 strip, u32 chunk) const {
    const int first_member = Group::member() - Group::local_member();
    return slice_.reread(strip / kAcross * kStepsEach + chunk / kLanes,
                         first_member + strip % kAcross * kLanes + chunk % kLanes);
  }

  template <class Visit>
  KILN_DEVICE void visit_rest(Visit visit) const {
    slice_.for_each_in_fringe(visit);
  }

 private:
  // There are about as many strips as threads, or up to four times as many.
  static constexpr int kBatches = ceil_div(Spec::kSteps, Slice::kBatch);
  static constexpr int kLanes = kBatches >= 8 ? 4 : kBatches >= 4 ? 2 : 1;
  static constexpr int kAcross = ceil_div(Group::kLocalSize, kLanes);
  static constexpr int kMost = min(4 * Group::kLocalSize, 1024);
  static constexpr int kBatchesEach = ceil_div(kBatches, kMost / kAcross);
  static constexpr int kStepsEach = kBatchesEach * Slice::kBatch;

  struct Maxima {
    float values[kMost];
  };

  KILN_DEVICE static float* maxima() { return Group::template local<Maxima>().values; }

  const Slice& slice_;
  int batches_ = 0;
  float running_ = 0;
};

}  // namespace kiln::device
