#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "codegen/fields.h"
#include "kiln.h"

namespace kiln::runtime {

struct Options {
  std::filesystem::path cache_dir = {};  // Empty keeps kernels in memory only.
  std::string log_level = "off";

  // Overrides the planner's choices for every problem. For tests and benchmarks.
  codegen::Settings config = {};

  // Other than 0, shuffles the order in which the host runs a kernel's threads. For tests.
  std::uint64_t thread_order_seed = 0;

  // What `given` sets, else what the environment does, else the defaults.
  static Options resolve(const kiln_runtime_options& given);
};

}  // namespace kiln::runtime
