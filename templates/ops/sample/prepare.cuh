// Reads and checks each row's settings, on a warp. It also zeroes the counters of the GEMMs.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/sample/score.cuh"
#include "templates/segments/segments.cuh"

namespace kiln::device {

template <class Spec>
class PrepareRows {
 public:
  using Arguments = SampleArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    const int row = static_cast<int>(ThreadGroup<Spec::kThreads, kWarpSize>::index());
    if (row >= arguments.rows) return;
    const i64 top_k = value_in(arguments.top_k, row);
    const i64 key = random_bits(random_bits(0, value_in(arguments.seed, row)),
                                value_in(arguments.seed_offset, row));
    const float temperature = value_in(arguments.temperature, row);
    RowSettings settings = {
        .key = {static_cast<u32>(key), static_cast<u32>(key >> 32)},
        .logit_factor = temperature > 1 ? 1 / temperature : 1,
        .noise_factor = -kLn2 * min(temperature, 1.0F),
        .temperature = temperature,
        .top_p = value_in(arguments.top_p, row),
        .min_p = value_in(arguments.min_p, row),
        .top_k = top_k > 0 && top_k < arguments.classes ? static_cast<int>(top_k) : 0};
    const bool is_good = ballot(!are_good(arguments, row, settings)) == 0;
    if (lane_index() != 0) return;
    if (!is_good) settings.temperature = not_a_number();
    arguments.settings[row] = settings;
    arguments.loss_temperatures[row] = settings.temperature > 0 ? temperature : 1;
    if (row == 0) *arguments.gemms = {};
  }

 private:
  template <class T>
  KILN_DEVICE static T value_in(const Setting<T>& setting, int row) {
    if (setting.data == nullptr) return setting.value;
    if constexpr (kSame<T, float>) {
      return static_cast<const float*>(setting.data)[row * setting.stride];
    } else {
      return read({setting.data, setting.wide}, row * setting.stride);
    }
  }

  KILN_DEVICE static bool are_good(const Arguments& arguments, int row, const RowSettings& given) {
    bool all_hold = true;
    const auto check = [&](bool holds, FaultKind kind, i64 value) {
      if (!holds) report_bad_data(arguments.fault, kind, row, value);
      all_hold &= holds;
    };
    check(given.temperature == 0 ||
              (given.temperature >= kSmallestNormalFloat && given.temperature <= kLargestFloat),
          FaultKind::kTemperature, bits_of(given.temperature));
    check(given.top_p >= 0 && given.top_p <= 1, FaultKind::kProbability, bits_of(given.top_p));
    check(given.min_p >= 0 && given.min_p <= 1, FaultKind::kProbability, bits_of(given.min_p));
    const Penalties& penalties = arguments.penalties;
#pragma unroll 1
    for (int i = lane_index(); i < penalties.count; i += kWarpSize) {
      const i64 number = read(penalties.classes, i64{row} * penalties.count + i);
      check(number >= -1 && number < arguments.penalty_limit, FaultKind::kClass, number);
    }
    return all_hold;
  }
};

}  // namespace kiln::device
