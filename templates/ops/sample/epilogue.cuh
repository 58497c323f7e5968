// The GEMM of linear sampling, logits = X * W^T + bias, whose epilogue reduces each strip of a row
// while it is in registers. K is never split, so a logit has the same bits in any batch and tiling.
#pragma once

#include "templates/gemm/gemm.cuh"
#include "templates/ops/sample/strip.cuh"
#include "templates/softmax/softcap.cuh"

namespace kiln::device {

template <class Spec>
class SampleEpilogue {
 public:
  using Arguments = SampleArguments;

  KILN_DEVICE static bool is_needless(const GemmWith<Arguments>& /*all*/) { return false; }

  KILN_DEVICE static void prefetch(const GemmWith<Arguments>& all, const FragmentCoord& coord) {
    const Arguments& arguments = all.epilogue;
    const int row =
        arguments.first_row + min(coord.row + lane_index() % kFragmentRows, arguments.rows - 1);
    prefetch_nearby(arguments.settings + row);
    const int column =
        min(coord.column + lane_index() * (Spec::kTileColumns / kWarpSize), arguments.classes - 1);
    if constexpr (Spec::kBias) prefetch_nearby(bias_of(arguments) + column);
    if constexpr (Spec::kMasks) {
      prefetch_nearby(static_cast<const u32*>(arguments.allowed.data) +
                      row * arguments.allowed.stride + (arguments.class_start + column) / 32);
    }
  }

  KILN_DEVICE SampleEpilogue(const GemmWith<Arguments>& all, const FragmentCoord& coord)
      : arguments_(all.epilogue), coord_(coord) {}

  // With few rows the epilogue's time is mostly that of fetching its code, so it is one loop, and
  // each part in turn is moved into the first.
  KILN_DEVICE void run(Fragment<Spec::kTileColumns>& logits, WarpBuffer& /*buffer*/) const {
    typename Lanes::Logits parts[2 * kStrips];
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i)
      parts[i] = logits.template run<Lanes::kCount>(i / kStrips, i % kStrips * Lanes::kCount);
#pragma unroll 1
    for (int i = 0; i < 2 * kStrips && coord_.row + i / kStrips * 8 < arguments_.rows; ++i) {
      const int strip = coord_.column / kStripClasses + i % kStrips;
      if (strip < count_strips(arguments_)) finish(parts[0], coord_.own_row(i / kStrips), strip);
#pragma unroll
      for (int j = 1; j < 2 * kStrips; ++j) parts[j - 1] = parts[j];
    }
  }

 private:
  using Lanes = StripLanes<Spec, 2>;
  static constexpr int kStrips = Spec::kTileColumns / kStripClasses;
  static_assert(Spec::kTileColumns % kStripClasses == 0);

  KILN_DEVICE static auto bias_of(const Arguments& arguments) {
    return static_cast<const typename Spec::Bias*>(arguments.bias);
  }

  KILN_DEVICE void finish(typename Lanes::Logits z, int row, int strip) const {
    const Lanes lanes(arguments_, min(row, arguments_.rows - 1), strip, row < arguments_.rows);
    if constexpr (Spec::kBias) {
#pragma unroll
      for (int j = 0; j < Lanes::kCount; ++j)
        z[j] += to_float(bias_of(arguments_)[min(lanes.column(j), arguments_.classes - 1)]);
    }
    lanes.finish(Softcap<Spec::kSoftcap>(arguments_.softcap)(z));
  }

  const Arguments& arguments_;
  FragmentCoord coord_;
};

template <class Spec>
using SampleGemm = Gemm<Spec, SampleEpilogue<Spec>>;

}  // namespace kiln::device
