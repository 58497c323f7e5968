// Where candidates run. The search decides, and a measurer measures.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/tuning/entry.h"
#include "tools/tuner/subject.h"

namespace kiln::tuner {

using codegen::Settings;
using runtime::Outcome;

// What went wrong with the configurations that a measurer was asked to run.
class Failure : public std::runtime_error {
 public:
  Failure(Outcome outcome, const std::string& message)
      : std::runtime_error(message), outcome_(outcome) {}

  Outcome outcome() const { return outcome_; }

 private:
  Outcome outcome_;
};

// The hardware's limit for a call. It has no name if it cannot be measured here.
struct Ceiling {
  std::string name;
  double microseconds = 0;
};

// For each configuration, its microseconds in each round.
using Samples = std::vector<std::vector<double>>;

// A configuration is where it differs from the default, so the default is the empty one.
class Measurer {
 public:
  virtual ~Measurer() = default;

  virtual codegen::DeviceModel model() = 0;

  // Makes the inputs and the default's outputs. The methods below come after it, and throw Failure.
  virtual void pose(const Subject& subject) = 0;

  // Runs it once, and compares its outputs with the default's: a sample of them, or all.
  virtual void check(const Settings& config, bool in_full) = 0;

  // They take turns within each round.
  virtual Samples time(const std::vector<Settings>& configs, int rounds) = 0;

  virtual Ceiling ceiling() = 0;
};

}  // namespace kiln::tuner
