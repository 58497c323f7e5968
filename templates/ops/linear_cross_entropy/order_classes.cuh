// Vocabulary sorting for gradient filtering: orders the classes by mean logit, highest first.
// Likely classes then share mask blocks, and the other blocks can be dropped.
//
//   MeanInput     x = the mean of a sample of the input's rows
//   ScoreClasses  key[class] = W[class] . x + bias[class], a GEMV
//   SortClasses   one round of a kSortWays-way merge sort of the keys
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/softmax/ranking.cuh"

namespace kiln::device {

// The mean of evenly spaced active rows. A block takes 32 features, one to a lane, and its warps
// stride over the samples.
template <class Spec>
struct MeanInput {
  using Arguments = LinearArguments;
  using Element = typename Spec::Element;
  static constexpr int kWarps = Spec::kThreads / kWarpSize;

  // Enough to put a class's mean logit within a few hundredths of its standard deviation over rows.
  static constexpr int kMaxSamples = 1024;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int feature =
        min(static_cast<int>(block_index()) * kWarpSize + lane_index(), arguments.features - 1);
    const i64 active = arguments.state->active_rows;
    const int samples = static_cast<int>(min<i64>(active, kMaxSamples));
    float sum = 0;
#pragma unroll 8
    for (int sample = warp_index(); sample < samples; sample += kWarps) {
      const u32 row = arguments.order[active > samples ? sample * active / kMaxSamples : sample];
      sum += to_float(RowIndex(arguments.rows, row).in<const Element>(arguments.input)[feature]);
    }
    float* sums = static_shared<float, Spec::kThreads>();
    sums[thread_index()] = sum;
    sync_block();  // Every warp has written its sums.
    if (warp_index() != 0) return;
    for (int warp = 1; warp < kWarps; ++warp) sum += sums[warp * kWarpSize + lane_index()];
    Pack<Element, 1>::round({sum / static_cast<float>(max(samples, 1))})
        .store(static_cast<Element*>(arguments.filter.mean_input) + feature);
  }
};

// One warp takes each class. A key includes its class, so all differ even if the logits are NaN.
template <class Spec>
struct ScoreClasses {
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(ThreadGroup<Spec::kThreads, kWarpSize>::index());
    if (index >= arguments.slots.valid_classes) return;
    const float logit = single_logit<Spec>(
        arguments, static_cast<const typename Spec::Element*>(arguments.filter.mean_input), index);
    if (lane_index() == 0) arguments.filter.keys[index] = Ranked::of(logit, index).key;
  }
};

// One thread takes each key, whose new position is the number of higher keys in the runs being
// merged.
template <class Spec>
struct SortClasses {
  using Arguments = SortArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const i64 index = block_index() * Spec::kThreads + thread_index();
    if (index >= arguments.count) return;
    const u64 key = arguments.from[index];
    const i64 first = index & -(i64{arguments.run} * kSortWays);
    const int place = static_cast<int>(first) + count_higher(arguments, first, key);
    if (arguments.to != nullptr) {
      arguments.to[place] = key;
      return;
    }
    const int own_class = Ranked{key}.column();
    arguments.classes[place] = own_class;
    arguments.columns[own_class] = place;
    if (arguments.bias != nullptr) arguments.column_bias[place] = arguments.bias[own_class];
    if (arguments.outliers == nullptr) return;
    arguments.outliers[index] = false;
    if (index % kSmallestMaskBlock == 0) arguments.crowded[index / kSmallestMaskBlock] = false;
  }

  // A binary search of each run. They go in lockstep, so that their loads are in flight together.
  KILN_DEVICE static int count_higher(const Arguments& arguments, i64 first, u64 key) {
    int higher[kSortWays] = {};
#pragma unroll 1
    for (int step = arguments.run; step > 0; step /= 2) {
#pragma unroll
      for (int way = 0; way < kSortWays; ++way) {
        const i64 probe = first + i64{way} * arguments.run + higher[way] + step - 1;
        const bool exists = higher[way] < arguments.run && probe < arguments.count;
        higher[way] += arguments.from[exists ? probe : 0] > key && exists ? step : 0;
      }
    }
    int total = 0;
#pragma unroll
    for (const int count : higher) total += count;
    return total;
  }
};

}  // namespace kiln::device
