// Softmax, log-softmax, layer norm or RMS norm of each row, in fp32 and rounded once:
//
//   x = input + residual, rounded to their type
//   out = softmax(x), log softmax(x), or (x - mean) / sqrt(variance + eps) * weight + bias
//
// An RMS norm takes the mean to be 0. As in cross entropy, a thread group takes each row, which
// waits between the two passes in registers or shared memory.
#pragma once

#include "templates/common/operands.cuh"
#include "templates/ops/normalize/arguments.h"
#include "templates/ops/normalize/moments.cuh"
#include "templates/softmax/online_softmax.cuh"
#include "templates/softmax/row_slice.cuh"

namespace kiln::device {

template <class Spec>
class Normalize {
 public:
  using Arguments = NormalizeArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if constexpr (Spec::kIsNorm) {
      const GroupReduction<Group, RowMoments> reduction;
      Normalize(arguments).norm(reduction);
    } else {
      const GroupReduction<Group, Sums> reduction;
      Normalize(arguments).softmax(reduction);
    }
  }

 private:
  using T = typename Spec::Element;
  using Weight = typename Spec::Weight;
  using Group = ThreadGroup<Spec::kThreads, Spec::kThreadsPerRow>;
  using Slice = RowSlice<Spec, T>;
  using Sums = OnlineSoftmax</*kEntropy=*/false, /*kCross=*/false>;
  using RowMoments = Moments<Spec::kFunction == RowFunction::kLayerNorm>;

  // Groups past the last row still take part in their warp's shuffles, with an empty slice.
  KILN_DEVICE explicit Normalize(const Arguments& arguments)
      : arguments_(arguments),
        active_(Group::kPerBlock == 1 || Group::index() < arguments.shape.rows),
        row_(arguments.shape, active_ ? Group::index() : 0),
        out_(row_.in<T>(arguments.out)),
        input_(row_.in<const T>(arguments.input), out_, active_ ? arguments.columns : 0),
        residual_(Spec::kResidual ? row_.in<const T>(arguments.other) : nullptr, out_,
                  Spec::kResidual && active_ ? arguments.columns : 0, 1, 1) {}

  // Calls visit(column, x) for each of this thread's chunks.
  template <class Visit>
  KILN_DEVICE void for_each(Visit visit) const {
    if constexpr (Spec::kResidual) {
      input_.zip(residual_, [&]<int kCount>(int, const Chunk<kCount>& a, const Chunk<kCount>& b) {
        const auto sum = Floats<kCount>::generate([&](int i) { return a.values[i] + b.values[i]; });
        if (a.present) visit(a.column, Pack<T, kCount>::round(sum).unpack());
      });
    } else {
      input_.for_each([&](const auto& chunk) {
        if (chunk.present) visit(chunk.column, chunk.values);
      });
    }
  }

  // The second pass. result(column, x) gives a chunk of the output.
  template <class Result>
  KILN_DEVICE void write(Result result) const {
    const bool writes_sum = Spec::kResidual && arguments_.sum.data != nullptr;
    T* const sum = writes_sum ? row_.in<T>(arguments_.sum) : nullptr;
    for_each([&](int column, const auto& x) {
      if (writes_sum) Slice::store(sum, column, x);
      Slice::store(out_, column, result(column, x));
    });
  }

  KILN_DEVICE void softmax(const GroupReduction<Group, Sums>& reduction) const {
    Sums sums(1);
    for_each([&](int /*column*/, const auto& x) {
      sums.expect(x.max());
      sums.add(x, {});
    });
    const Softmax row = reduction.finish(sums).softmax();
    write([&](int /*column*/, const auto& x) {
      return x.generate([&](int i) {
        return Spec::kFunction == RowFunction::kSoftmax ? row.probability(x[i])
                                                        : row.log_probability(x[i]);
      });
    });
  }

  KILN_DEVICE void norm(const GroupReduction<Group, RowMoments>& reduction) const {
    RowMoments moments;
    for_each([&](int /*column*/, const auto& x) { moments.add(x); });
    moments = reduction.finish(moments);
    const float variance = moments.squares / static_cast<float>(arguments_.columns);
    const float scale = 1 / sqrtf(variance + arguments_.eps);
    if (active_ && Group::member() == 0 && arguments_.statistics != nullptr) {
      arguments_.statistics[2 * row_.number()] = moments.mean;
      arguments_.statistics[2 * row_.number() + 1] = scale;
    }
    write([&]<int kCount>(int column, const Floats<kCount>& x) {
      auto y = x.generate([&](int i) { return (x[i] - moments.mean) * scale; });
      if constexpr (Spec::kWeighted) {
        const auto weight =
            load_floats<kCount>(static_cast<const Weight*>(arguments_.weight) + column);
        y = y.generate([&](int i) { return y[i] * weight[i]; });
      }
      if constexpr (Spec::kBiased) {
        const auto bias = load_floats<kCount>(static_cast<const Weight*>(arguments_.bias) + column);
        y = y.generate([&](int i) { return y[i] + bias[i]; });
      }
      return y;
    });
  }

  const Arguments& arguments_;
  bool active_;
  RowIndex row_;
  T* out_;
  Slice input_;
  Slice residual_;
};

}  // namespace kiln::device
