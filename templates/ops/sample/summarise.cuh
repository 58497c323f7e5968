// Reduces the strips of logits that are in memory, after any penalties. A block takes a run of one
// row's strips, so even one row uses many multiprocessors.
#pragma once

#include "templates/ops/sample/strip.cuh"
#include "templates/segments/segments.cuh"
#include "templates/softmax/softcap.cuh"

namespace kiln::device {

template <class Spec>
class SummariseStrips {
 public:
  using Arguments = SampleArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    const u32 across = ceil_div(arguments.classes, kColumns);
    const int row = static_cast<int>(block_index() / across);
    const int first = static_cast<int>(block_index() % across) * kColumns;
    const int strip = first / kStripClasses + thread_index() / 4;
    const int last = count_strips(arguments) - 1;
    const Lanes lanes(arguments, row, min(strip, last), strip <= last);
    if constexpr (Spec::kPenalises) find_penalties(arguments, row, first);

    if constexpr (Spec::kFollowsGemm) pdl_wait();
    const auto* logits = static_cast<const typename Spec::Logit*>(arguments.logits.data) +
                         row * arguments.logits.stride;
    typename Lanes::Logits z;
#pragma unroll
    for (int j = 0; j < Lanes::kCount; j += kRun) {
      const Floats<kRun> run = load_logits<kRun>(logits, lanes.column(j), arguments.classes);
#pragma unroll
      for (int i = 0; i < kRun; ++i) z[j + i] = run[i];
    }
    z = Softcap<Spec::kSoftcap>(arguments.softcap)(z);
#pragma unroll
    for (int j = 0; Spec::kPenalises && j < Lanes::kCount; ++j) {
      const u32 entry = entries()[lanes.column(j) - first];
      if (entry != kNone) z[j] = penalised(arguments, row, entry, z[j]);
    }
    pdl_wait();  // The previous kernel writes the settings, or reads the last block's summaries.
    lanes.finish(z);
  }

 private:
  static constexpr int kRun = 8;
  using Lanes = StripLanes<Spec, kRun>;
  static constexpr int kColumns = Spec::kThreads * Lanes::kCount;
  static constexpr u32 kNone = ~0U;

  // For each of the block's columns, the first of the row's penalties that names it.
  KILN_DEVICE static u32* entries() { return static_shared<u32, kColumns>(); }

  KILN_DEVICE static void find_penalties(const Arguments& arguments, int row, int first) {
    const Penalties& penalties = arguments.penalties;
#pragma unroll 4
    for (int i = thread_index(); i < kColumns; i += Spec::kThreads) entries()[i] = kNone;
    sync_block();  // All are cleared.
#pragma unroll 4
    for (int i = thread_index(); i < penalties.count; i += Spec::kThreads) {
      const u64 number =
          read(penalties.classes, (i64{arguments.first_row} + row) * penalties.count + i);
      const u64 column = number - arguments.class_start - first;
      if (column < kColumns) lower_relaxed(&entries()[column], i);
    }
    sync_block();  // All are set.
  }

  KILN_RARE static float penalised(const Arguments& arguments, int row, u32 entry, float z) {
    if (z == -infinity()) return z;  // An excluded class stays so, even with a factor of 0.
    const Penalties& penalties = arguments.penalties;
    const i64 place = (i64{arguments.first_row} + row) * penalties.count + entry;
    if (penalties.factors != nullptr)
      z = z > 0 ? z / penalties.factors[place] : z * penalties.factors[place];
    return penalties.addends != nullptr ? z + penalties.addends[place] : z;
  }
};

}  // namespace kiln::device
