// The classes that a row may still draw, and the queries that truncation makes of them. Each query
// is about those that rank at some *floor* or above, and so reads few strips.
#pragma once

#include "templates/ops/sample/strip.cuh"
#include "templates/softmax/top_k.cuh"

namespace kiln::device {

// A sum of probabilities, in fixed point so that their order does not matter. The best class has 1.
struct Mass {
  static constexpr float kOne = 0x1p32F;

  u64 units = 0;

  KILN_DEVICE void add(float term) { units += static_cast<u64>(multiply_add(term, kOne, 0.5F)); }
  KILN_DEVICE float value() const { return static_cast<float>(units) * (1 / kOne); }

  template <int kLanes>
  KILN_DEVICE void merge_lanes() {
    units = sum_lanes<kLanes>(units);
  }
};

// A whole block calls each method.
template <class Spec>
class Candidates {
 public:
  using Block = ThreadGroup<Spec::kThreads, Spec::kThreads>;

  // `row` counts from the launch's first.
  KILN_DEVICE Candidates(const SampleArguments& arguments, const RowSettings& settings, int row)
      : settings_(settings),
        class_start_(arguments.class_start),
        unit_(inverse_temperature(settings) * kLog2E) {
    const Matrix& logits = Spec::kReadsStored ? arguments.stored : arguments.logits;
    strips_ = {arguments.summaries + i64{row} * count_strips(arguments),
               static_cast<const typename Spec::Logit*>(logits.data) + row * logits.stride,
               arguments.classes};
  }

  // Every class that is not excluded reaches it.
  KILN_DEVICE static Ranked lowest() { return Ranked::lowest_with(-kLargestFloat); }

  // Of the whole row, from its summaries. It comes first.
  KILN_DEVICE Leader leader() {
    Leader leader;
#pragma unroll 1
    for (int strip = thread_index(); strip < strips_.count(); strip += Spec::kThreads) {
      if (strip + Spec::kThreads < strips_.count())
        prefetch_nearby(strips_.summaries + strip + Spec::kThreads);
      const StripSummary summary = strips_.summaries[strip];
      leader.max = maximum(leader.max, summary.max);
      if (summary.column >= 0) offer(leader, summary.logit, summary.column);
    }
    leader = reduce(leader);
    max_ = leader.max;
    return leader;
  }

  KILN_DEVICE Mass mass() {
    Mass mass;
#pragma unroll 1
    for (int strip = thread_index(); strip < strips_.count(); strip += Spec::kThreads)
      mass.add(strips_.summaries[strip].sum * weight_of(strips_.max(strip)));
    return reduce(mass);
  }

  // With no list, the strips' own leaders give a score to beat, which few other strips do.
  KILN_DEVICE Leader leader_from(Ranked floor) {
    Leader leader;
    const auto consider = [&](Ranked entry) { offer(leader, entry.value(), entry.column()); };
    if (listed_ != nullptr) {
      for_each_listed(floor, consider);
      return reduce(leader);
    }
    const Rivals rivals = {strips_, *this, floor};
#pragma unroll 1
    for (int strip = thread_index(); strip < strips_.count(); strip += Spec::kThreads) {
      const StripSummary summary = strips_.summaries[strip];
      const Ranked entry = Ranked::of(summary.logit, summary.column);
      if (!(entry < floor)) consider(entry);
    }
    leader = reduce(leader);
    search_strips<Block>(rivals, fmax(leader.score.value(), -kLargestFloat),
                         [&](const auto& chunk) { for_each_reaching(chunk, floor, consider); });
    return reduce(leader);
  }

  KILN_DEVICE Mass mass_from(Ranked floor) {
    Mass mass;
    if (listed_ != nullptr) {
      for_each_listed(floor, [&](Ranked entry) { mass.add(weight_of(entry.value())); });
      return reduce(mass);
    }
    const float least = floor.value();
    const u32 last_tie = floor.column();
    search_strips<Block>(strips_, least, [&](const auto& chunk) {
      mass.add(chunk.values
                   .generate([&](int i) {
                     const float z = chunk.values[i];
                     const bool reaches =
                         (z > least) |
                         ((z == least) & (static_cast<u32>(chunk.column + i) <= last_tie));
                     return reaches ? weight_of(z) : 0;
                   })
                   .sum());
    });
    return reduce(mass);
  }

  KILN_DEVICE TopK<Block> best(int count) const { return {count, strips_, lowest()}; }

  // From now on there are only the first `count` of that list.
  KILN_DEVICE void keep(const TopK<Block>& list, int count) {
    listed_ = &list[0];
    listed_count_ = count;
  }

  // The floor that just k classes reach, by radix selection. It is for a k too large for best().
  KILN_DEVICE Ranked floor_of_best(u32 k) const {
    constexpr int kDigitBits = 8;
    constexpr int kDigits = 1 << kDigitBits;
    u32* const counts = static_shared<u32, kDigits, Candidates>();
    Ranked found;
#pragma unroll 1
    for (int shift = 64 - kDigitBits;; shift -= kDigitBits) {
      for (int i = thread_index(); i < kDigits; i += Spec::kThreads) counts[i] = 0;
      sync_block();  // All are cleared.
      const Ranked floor = max(found, lowest());
      search_strips<Block>(strips_, floor.value(), [&](const auto& chunk) {
        for_each_reaching(chunk, floor, [&](Ranked entry) {
          const u64 digit = (entry.key - found.key) >> shift;
          if (digit < kDigits) count_relaxed(&counts[digit]);
        });
      });
      int digit = kDigits - 1;
      for (; digit > 0 && counts[digit] < k; --digit) k -= counts[digit];
      found.key += u64{static_cast<u32>(digit)} << shift;
      const bool is_exact = counts[digit] <= k;
      sync_block();  // All have read them.
      if (is_exact) return max(found, lowest());
    }
  }

 private:
  struct Strips {
    static constexpr int kChunk = 4;

    const StripSummary* summaries;
    const typename Spec::Logit* logits;
    int classes;

    KILN_DEVICE int count() const { return ceil_div(classes, kStripClasses); }
    KILN_DEVICE float max(int strip) const { return summaries[strip].max; }
    KILN_DEVICE int chunks() const { return kStripClasses / kChunk; }

    KILN_DEVICE Chunk<kChunk> load(int strip, int chunk) const {
      const int column = strip * kStripClasses + chunk * kChunk;
      if constexpr (Spec::kReadsStored) {
        return {true, column, Pack<float, kChunk>::load(logits + column).unpack()};
      } else {
        return {true, column, load_logits<kChunk>(logits, column, classes)};
      }
    }
  };

  // The same strips by their best scores, but for those with nothing that reaches the floor.
  struct Rivals : Strips {
    const Candidates& row;
    Ranked floor;

    KILN_DEVICE float max(int strip) const {
      const StripSummary summary = this->summaries[strip];
      if (summary.max < floor.value()) return -infinity();
      return score_of(row.settings_, summary.logit, row.class_start_ + summary.column);
    }
  };

  KILN_DEVICE float weight_of(float z) const { return fast_exp2((z - max_) * unit_); }

  KILN_DEVICE void offer(Leader& leader, float z, int column) const {
    leader.offer(Ranked::of(score_of(settings_, z, class_start_ + column), column), z);
  }

  template <class Partial>
  KILN_DEVICE Partial reduce(const Partial& partial) {
    return GroupReduction<Block, Partial, /*kRepeats=*/true>().finish(partial, round_++);
  }

  template <class Visit>
  KILN_DEVICE void for_each_listed(Ranked floor, Visit visit) const {
#pragma unroll 1
    for (int i = thread_index(); i < listed_count_; i += Spec::kThreads) {
      if (!(listed_[i] < floor)) visit(listed_[i]);
    }
  }

  RowSettings settings_;  // A reference to a sibling member would keep both out of registers.
  int class_start_;
  float unit_;
  Strips strips_;
  float max_ = 0;
  const Ranked* listed_ = nullptr;
  int listed_count_ = 0;
  u32 round_ = 0;
};

}  // namespace kiln::device
