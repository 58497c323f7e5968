// What tuning has learnt about one problem on one model of device.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/any_problem.h"
#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"

namespace kiln::runtime {

enum class Outcome : std::uint8_t {
  kTimed,
  kFailed,  // It did not compile, or the device refused it.
  kWrong,   // Its output is not the default's.
  kFaulted,
  kHung,
};

constexpr auto names_of(Outcome /*tag*/) {
  return std::to_array<std::string_view>({"timed", "failed", "wrong", "faulted", "hung"});
}

struct Trial {
  codegen::Settings config;  // Where it differs from the default.
  Outcome outcome = Outcome::kTimed;
  double relative = 0;  // Its time over the default's, in the same rounds.
  int rounds = 0;
  std::string message = {};
};

struct TuningEntry {
  codegen::Settings problem;  // Its key().
  codegen::DeviceModel gpu;
  std::string kernels;  // version_of() the default plan.

  bool finished = false;
  codegen::Settings config = {};  // The winner's. Empty if nothing beat the default.
  double microseconds = 0;
  double default_microseconds = 0;
  double noise = 0;  // The share of the default's time that the best had to save.

  codegen::Settings example = {};  // The call that was timed.
  std::string ceiling = {};        // What the hardware's limit was measured with, if it was.
  double ceiling_microseconds = 0;
  std::vector<Trial> trials = {};

  // When it was last timed, as 2027-01-31T12:00:00.000Z, and by what. Format 1 has none of them.
  std::string date = {};
  std::string kiln_version = {};
  std::string compiler = {};

  bool has_had_final() const { return default_microseconds > 0; }

  // Whether both are about the same problem, device and kernels.
  bool has_subject_of(const TuningEntry& other) const;
};

using TuningTable = std::vector<TuningEntry>;

bool is_same_model(const codegen::DeviceModel& a, const codegen::DeviceModel& b);

// Covers all that decides how a plan runs: the code that the architecture compiles, and the grids.
std::string version_of(const codegen::Plan& plan, const codegen::DeviceProfile& profile);

// That of its default plan.
std::string version_of(const codegen::AnyProblem& problem, const codegen::DeviceProfile& profile);

// Of entries with one subject, the furthest and then the latest gives the result, and all give
// their trials. A configuration that went wrong in any cannot win. Returns the indices in the table
// that it has changed or added.
std::vector<std::size_t> merge(TuningTable& table, TuningTable entries);

}  // namespace kiln::runtime
