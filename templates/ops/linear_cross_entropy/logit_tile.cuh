// The base of both epilogues of the logits' GEMM: bias, softcap, masking and storing entries.
#pragma once

#include "templates/gemm/gemm.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"

namespace kiln::device {

template <class Spec>
class LogitTile {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static bool is_needless(const GemmWith<Arguments>& /*all*/) { return false; }

  KILN_DEVICE static void prefetch(const GemmWith<Arguments>& all, const FragmentCoord& coord) {
    prefetch_nearby(all.epilogue.packed_rows + coord.row + lane_index() % kFragmentRows);
  }

 protected:
  using Element = typename Spec::Element;
  using Logits = Fragment<Spec::kTileColumns>;

  // A run is a thread's values in one row of a strip, which is one 128-byte line of entries wide.
  static constexpr int kRun = WarpBuffer::kPerRow<Element>;
  using Run = Floats<kRun>;

  KILN_DEVICE LogitTile(const GemmWith<Arguments>& all, const FragmentCoord& coord)
      : arguments_(all.epilogue), coord_(coord), softcap_(all.epilogue.slots.softcap) {
    rows_[0] = arguments_.packed_rows[coord.own_row(0)];
    rows_[1] = arguments_.packed_rows[coord.own_row(1)];
  }

  KILN_DEVICE int class_of(int j) const { return arguments_.first_class + coord_.own_column(j); }
  KILN_DEVICE bool is_class(int j) const { return coord_.own_column(j) < arguments_.block_classes; }
  KILN_DEVICE float scale(int half) const { return Spec::kTemperature ? rows_[half].scale : 1; }

  KILN_DEVICE bool holds_target(int half) const {
    return static_cast<u32>(rows_[half].target - arguments_.first_class - coord_.column) <
           Spec::kTileColumns;
  }

  // Reads a per-class vector at the columns of this thread's accumulators, from the j-th on.
  template <int kCount>
  KILN_DEVICE Floats<kCount> gather(const float* vector, int j) const {
    return Floats<kCount>::generate([&](int i) {
      return reinterpret_cast<const Pack<float, 2>*>(vector + class_of(j + i / 2 * 2))
          ->unpack()[i % 2];
    });
  }

  KILN_DEVICE void add_bias_and_cap(Logits& logits) const {
    if constexpr (Spec::kBias || Spec::kSoftcap) {
#pragma unroll
      for (int j = 0; j < Logits::kPerRow; j += 2) {
        const Floats<2> bias =
            Spec::kBias ? gather<2>(arguments_.column_bias, j) : Floats<2>{-0.0F, -0.0F};
#pragma unroll
        for (int i = 0; i < 4; ++i)
          logits.at(i / 2, j + i % 2) = softcap_(logits.at(i / 2, j + i % 2) + bias[i % 2]);
      }
    }
  }

  KILN_DEVICE void hide_target_and_padding(Logits& logits, int half) const {
    if (!holds_target(half) && coord_.column + Spec::kTileColumns <= arguments_.block_classes)
      return;
    const int target = rows_[half].target - class_of(0);
    const int end = arguments_.block_classes - coord_.own_column(0);
#pragma unroll
    for (int j = 0; j < Logits::kPerRow; ++j) {
      if (column_offset(j) == target || column_offset(j) >= end) logits.at(half, j) = -infinity();
    }
  }

  // The largest of a row's logits in the tile.
  KILN_DEVICE static float peak(Logits& logits, int half) {
    // Four chains, as a warp has its scheduler nearly to itself and would wait on each step of one.
    constexpr int kChain = Logits::kPerRow / 4;
    const auto chains = Floats<4>::generate(
        [&](int i) { return logits.template run<kChain>(half, i * kChain).max(); });
    return reduce_lanes<4>(chains.max(), [](float a, float b) { return fmax(a, b); });
  }

  // The dense part of the target's weights q. It is 0 at the target and past the last class.
  KILN_DEVICE Run spread(int half, int first) const {
    if constexpr (!RowTarget<Spec>::kHasSpread) return {};
    const float smoothing = Spec::kSmoothed ? arguments_.slots.label_smoothing : 0;
    const float floor = smoothing / static_cast<float>(arguments_.slots.target_limit);
    const Run weights = Spec::kWeighted ? gather<kRun>(arguments_.class_weights, first) : Run{};
    return Run::generate([&](int i) {
      const bool counts = is_class(first + i) && class_of(first + i) != rows_[half].target;
      float q = floor;
      if constexpr (RowTarget<Spec>::kHasProbabilities) {
        const auto* given = static_cast<const typename Spec::Target*>(rows_[half].probabilities);
        if (counts && given != nullptr)
          q = multiply_add(1 - smoothing,
                           to_float(given[class_of(first + i) * arguments_.probability_stride]),
                           floor);
      }
      return !counts ? 0 : Spec::kWeighted ? q * weights[i] : q;
    });
  }

  // Calls entries(half, first) for each run of the tile, and stores what it returns if `stores`.
  template <class Entries>
  KILN_DEVICE void for_each_run(WarpBuffer& buffer, bool stores, Entries entries) const {
    const i64 stride = arguments_.entries.stride;
    Element* own = static_cast<Element*>(arguments_.entries.data) + coord_.row * stride +
                   coord_.column + WarpBuffer::own_offset<Element>(stride);
#pragma unroll
    for (int first = 0; first < Logits::kPerRow; first += kRun) {
      const int column = coord_.column + 4 * first;
      const Run upper = entries(0, first);
      const Run lower = entries(1, first);
      if (!stores || column >= arguments_.block_classes) continue;
      buffer.put<Element>(0, upper);
      buffer.put<Element>(1, lower);
      buffer.store_whole(own + 4 * first, stride);
    }
  }

  const Arguments& arguments_;
  FragmentCoord coord_;
  Softcap<Spec::kSoftcap> softcap_;
  PackedRow rows_[2];
};

}  // namespace kiln::device
