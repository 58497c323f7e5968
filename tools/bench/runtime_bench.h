// What the runtime adds to a call: compiling, loading and launching.
#pragma once

#include <dlpack/dlpack.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/core/runtime.h"

namespace kiln::bench {

struct Cost {
  std::string name;
  double microseconds;
  std::optional<double> bare_microseconds;  // For as many launches straight through the driver.
};

// The first compilation of a process costs more, so this should come before any other.
std::vector<Cost> measure_first_calls(runtime::Runtime& runtime, DLDevice gpu);

std::vector<Cost> measure_warm_calls(runtime::Runtime& runtime, DLDevice gpu);

}  // namespace kiln::bench
