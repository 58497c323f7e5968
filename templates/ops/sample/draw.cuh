// Merges a row's strips on one block, truncates its distribution and writes its outputs.
//
// Top-k and min-p each give a floor that a class must reach. Top-p needs no sort, as it is tested
// by rejection: the leader stands if the mass of the classes above it is short of p, and otherwise
// the leader among those is tried. That takes about 1 + ln(1 / p) tries.
#pragma once

#include "templates/ops/sample/candidates.cuh"
#include "templates/segments/segments.cuh"
#include "templates/softmax/online_softmax.cuh"

namespace kiln::device {

template <class Spec>
class DrawTokens {
 public:
  using Arguments = SampleArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    pdl_wait();
    DrawTokens(arguments, static_cast<int>(block_index())).draw();
  }

 private:
  KILN_DEVICE DrawTokens(const Arguments& arguments, int index)
      : arguments_(arguments),
        row_(arguments.first_row + index),
        settings_(arguments.settings[row_]),
        candidates_(arguments, settings_, index) {}

  KILN_DEVICE void draw() {
    Leader leader = candidates_.leader();
    const bool is_set = settings_.temperature == settings_.temperature;
    if (!is_set || !(magnitude(leader.max) < infinity()))
      return write_no_class(is_set && arguments_.is_shard && leader.max == -infinity());
    const Mass mass = needs_mass() ? candidates_.mass() : Mass{};
    const Softmax softmax = {inverse_temperature(settings_), leader.max, natural_log(mass.value())};
    if constexpr (Spec::kSelects) leader = truncate(leader, mass, softmax);
    if (thread_index() != 0) return;
    write(arguments_.class_start + leader.score.column(), softmax.log_probability(leader.logit),
          softmax.lse(), leader.score.value());
  }

  KILN_DEVICE bool needs_mass() const {
    return Spec::kSums && (arguments_.log_prob != nullptr || arguments_.lse != nullptr ||
                           arguments_.top_count > 0 || settings_.top_k == 0);
  }

  KILN_DEVICE Leader truncate(Leader leader, Mass mass, const Softmax& softmax) {
    const bool is_greedy = settings_.temperature == 0;
    const int k = is_greedy ? 0 : settings_.top_k;
    list_best(k <= kMaxTopK ? k : 0, softmax);
    if (is_greedy) return leader;
    Ranked floor = k > kMaxTopK ? candidates_.floor_of_best(k) : candidates_.lowest();
    const bool has_top_p = settings_.top_p < 1;
    if (k > 0 && has_top_p) mass = candidates_.mass_from(floor);
    const float least =
        multiply_add(settings_.temperature, natural_log(settings_.min_p), softmax.max);
    floor = max(floor, Ranked::lowest_with(least));
#pragma unroll 1
    for (bool is_stale = k > 0 || rank_of(leader) < floor;; is_stale = true) {
      if (is_stale) leader = candidates_.leader_from(floor);
      if (!has_top_p) return leader;
      floor = {rank_of(leader).key + 1};
      const u64 above = candidates_.mass_from(floor).units;
      if (above == 0 ||
          static_cast<float>(above) < settings_.top_p * static_cast<float>(mass.units))
        return leader;
    }
  }

  KILN_DEVICE static Ranked rank_of(const Leader& leader) {
    return Ranked::of(leader.logit, leader.score.column());
  }

  // One list serves the best few, and top-k if `k` is not 0.
  KILN_DEVICE void list_best(int k, const Softmax& softmax) {
    const int count = max(k, arguments_.top_count);
    if (count == 0) return;
    const auto list = candidates_.best(count);
    if (k > 0) candidates_.keep(list, k);
    for (int place = thread_index(); place < arguments_.top_count; place += Spec::kThreads) {
      const bool exists = list[place].key != 0;
      write_top(place, exists ? arguments_.class_start + list[place].column() : -1,
                exists ? softmax.log_probability(list[place].value()) : -infinity());
    }
  }

  // It is no fault for all of a shard's classes to be excluded.
  KILN_DEVICE void write_no_class(bool is_empty_shard) const {
    const float value = is_empty_shard ? -infinity() : not_a_number();
    for (int place = thread_index(); place < arguments_.top_count; place += Spec::kThreads)
      write_top(place, -1, value);
    if (thread_index() != 0) return;
    write(-1, value, value, value);
    if (!is_empty_shard) report_bad_data(arguments_.fault, FaultKind::kNoClass, row_, 0);
  }

  KILN_DEVICE void write_top(int place, int number, float log_prob) const {
    arguments_.top_classes[i64{row_} * arguments_.top_count + place] = number;
    arguments_.top_log_probs[i64{row_} * arguments_.top_count + place] = log_prob;
  }

  KILN_DEVICE void write(int token, float log_prob, float lse, float score) const {
    arguments_.token[row_] = token;
    if (arguments_.log_prob != nullptr) arguments_.log_prob[row_] = log_prob;
    if (arguments_.lse != nullptr) arguments_.lse[row_] = lse;
    if (arguments_.score != nullptr) arguments_.score[row_] = score;
  }

  const Arguments& arguments_;
  int row_;
  RowSettings settings_;
  Candidates<Spec> candidates_;
};

}  // namespace kiln::device
