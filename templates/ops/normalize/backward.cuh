// The gradients of forward.cuh, which read each input once. With y the output before any weight,
// and g = grad_output * weight:
//
//   softmax      dx = y * (g - sum(g * y))
//   log-softmax  dx = g - exp(y) * sum(g)
//   layer norm   dx = (g - mean(g) - y * mean(g * y)) / deviation
//   RMS norm     the same, without mean(g)
//
// The gradient of the residual sum is added to dx. Those of the weight and the bias sum
// grad_output * y and grad_output over the rows: a thread group takes many rows and sums its own,
// and SumPartials adds the groups' sums in a fixed order.
#pragma once

#include "templates/common/operands.cuh"
#include "templates/ops/normalize/arguments.h"
#include "templates/softmax/row_slice.cuh"

namespace kiln::device {

// One thread's columns of a group's row of partials. They stay in registers if the rows do.
template <class Spec>
class ColumnSums {
 public:
  KILN_DEVICE explicit ColumnSums(float* partials) : partials_(partials) {}

  template <int kCount>
  KILN_DEVICE void add(int step, int column, const Floats<kCount>& terms, bool is_first) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kIsHeld) {
        held_[step][i] += terms[i];
      } else {
        partials_[column + i] = is_first ? terms[i] : partials_[column + i] + terms[i];
      }
    }
  }

  template <int kCount>
  KILN_DEVICE void store(int step, int column) const {
    constexpr int kRun = min(kCount, 4);
#pragma unroll
    for (int i = 0; kIsHeld && i < kCount; i += kRun) {
      const auto run = Floats<kRun>::generate([&](int k) { return held_[step][i + k]; });
      Pack<float, kRun>::round(run).store_anywhere(partials_ + column + i);
    }
  }

 private:
  static constexpr bool kIsHeld = Spec::kResidence == Residence::kRegisters;

  float* partials_;
  Floats<Spec::kVector> held_[kIsHeld ? Spec::kSteps + Spec::kFringeSteps : 1] = {};
};

template <class Spec>
class NormalizeBackward {
 public:
  using Arguments = NormalizeArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    NormalizeBackward group(arguments);
    const u32 first_of_block = Group::index() - Group::index() % Group::kPerBlock;
#pragma unroll 1
    for (u32 round = 0;; ++round) {
      const u32 skipped = round * arguments.groups;
      const bool is_last =
          !kSumsColumns || arguments.shape.rows - skipped - first_of_block <= arguments.groups;
      group.take(Group::index() + skipped, round, is_last);
      if (is_last) return;
    }
  }

 private:
  using T = typename Spec::Element;
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;
  using Slice = RowSlice<Spec, T>;
  static constexpr bool kSumsColumns = Spec::kGivesWeight || Spec::kGivesBias;
  static constexpr RowFunction kFunction = Spec::kFunction;

  struct Sums {
    float of_g = 0;
    float of_gy = 0;

    template <int kLanes>
    KILN_DEVICE void merge_lanes() {
      if constexpr (kFunction == RowFunction::kLogSoftmax || kFunction == RowFunction::kLayerNorm)
        of_g = sum_lanes<kLanes>(of_g);
      if constexpr (kFunction != RowFunction::kLogSoftmax) of_gy = sum_lanes<kLanes>(of_gy);
    }
  };

  KILN_DEVICE explicit NormalizeBackward(const Arguments& arguments)
      : arguments_(arguments),
        weight_sums_(partials(0)),
        bias_sums_(partials(Spec::kGivesWeight ? 1 : 0)) {}

  KILN_DEVICE float* partials(int which) const {
    const i64 row = i64{Group::index()} * (Spec::kGivesWeight + Spec::kGivesBias) + which;
    return arguments_.partials + row * arguments_.columns;
  }

  // A group past the last row takes that row again and drops the results, as it must still take
  // part in its warp's shuffles and store its sums.
  KILN_DEVICE void take(u32 number, u32 round, bool is_last) {
    const bool active = number < arguments_.shape.rows;
    const RowIndex row(arguments_.shape, min(number, arguments_.shape.rows - 1));
    T* const grad_input = row.in<T>(arguments_.out);
    const Slice input(row.in<const T>(arguments_.input), grad_input, arguments_.columns);
    const Slice upstream(row.in<const T>(arguments_.other), grad_input, arguments_.columns, 1, 1);
    const float mean =
        kFunction == RowFunction::kLayerNorm ? arguments_.statistics[2 * row.number()] : 0;
    const float scale = Spec::kIsNorm ? arguments_.statistics[2 * row.number() + 1] : 1;
    if (kSumsColumns && is_flat(arguments_.shape) &&
        arguments_.shape.rows - row.number() > arguments_.groups) {
      input.prefetch(arguments_.groups * arguments_.input.strides[0]);
      upstream.prefetch(arguments_.groups * arguments_.other.strides[0]);
    }

    // Calls visit(step, the chunk of grad_output, y, g).
    const auto for_each = [&](auto visit) {
      input.zip(
          upstream, [&]<int kCount>(int step, const Chunk<kCount>& x, const Chunk<kCount>& dy) {
            if (!x.present) return;
            const auto y = x.values.generate([&](int i) { return (x.values[i] - mean) * scale; });
            visit(step, dy, y, weighted_by_column(dy));
          });
    };
    Sums sums;
    for_each([&]<int kCount>(int, const auto&, const Floats<kCount>& y, const Floats<kCount>& g) {
      sums.of_g += g.sum();
#pragma unroll
      for (int i = 0; i < kCount; ++i) sums.of_gy = multiply_add(g[i], y[i], sums.of_gy);
    });
    sums = reduction_.finish(sums, round);

    const float share = Spec::kIsNorm ? 1 / static_cast<float>(arguments_.columns) : 1;
    const T* const grad_sum = Spec::kResidual ? row.in<const T>(arguments_.sum) : nullptr;
    for_each([&]<int kCount>(int step, const Chunk<kCount>& dy, const auto& y, const auto& g) {
      if (active) {
        auto dx = y.generate([&](int i) {
          return gradient(y[i], g[i], sums.of_g * share, sums.of_gy * share, scale);
        });
        if constexpr (Spec::kResidual) {
          const auto addend = load_floats<kCount>(grad_sum + dy.column);
          dx = dx.generate([&](int i) { return dx[i] + addend[i]; });
        }
        Slice::store(grad_input, dy.column, dx);
        if constexpr (Spec::kGivesWeight) {
          weight_sums_.add(step, dy.column, y.generate([&](int i) { return dy.values[i] * y[i]; }),
                           round == 0);
        }
        if constexpr (Spec::kGivesBias) bias_sums_.add(step, dy.column, dy.values, round == 0);
      }
      if (!is_last || Group::index() >= arguments_.shape.rows) return;
      if constexpr (Spec::kGivesWeight) weight_sums_.template store<kCount>(step, dy.column);
      if constexpr (Spec::kGivesBias) bias_sums_.template store<kCount>(step, dy.column);
    });
  }

  template <int kCount>
  KILN_DEVICE Floats<kCount> weighted_by_column(const Chunk<kCount>& chunk) const {
    if constexpr (Spec::kWeighted) {
      const auto* weights = static_cast<const typename Spec::Weight*>(arguments_.weight);
      const auto weight = load_floats<kCount>(weights + chunk.column);
      return weight.generate([&](int i) { return chunk.values[i] * weight[i]; });
    } else {
      return chunk.values;
    }
  }

  KILN_DEVICE static float gradient(float y, float g, float of_g, float of_gy, float scale) {
    if constexpr (kFunction == RowFunction::kSoftmax) return y * (g - of_gy);
    if constexpr (kFunction == RowFunction::kLogSoftmax)
      return multiply_add(fast_exp2(y * kLog2E), -of_g, g);
    return multiply_add(y, -of_gy, kFunction == RowFunction::kLayerNorm ? g - of_g : g) * scale;
  }

  const Arguments& arguments_;
  GroupReduction<Group, Sums, kSumsColumns> reduction_;
  ColumnSums<Spec> weight_sums_;
  ColumnSums<Spec> bias_sums_;
};

}  // namespace kiln::device
