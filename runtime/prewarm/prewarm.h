// The two stages that come before traffic: compiling a manifest, and loading it onto a device.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/core/runtime.h"
#include "runtime/prewarm/manifest.h"

namespace kiln::runtime {

// The first thing that went wrong with a line of a manifest, for one architecture.
struct Failure {
  int line;
  std::string arch;
  kiln_status status;
  std::string message;
};

using Progress = std::function<void(std::size_t done, std::size_t total)>;

// Compiles each problem, its tuned plans and its fallbacks for each model into the writable cache,
// on `jobs` threads or one a core. It never initialises the driver. What would fail every line,
// such as a missing compiler or a full disk, is thrown.
std::vector<Failure> prewarm(Runtime& runtime, const Manifest& manifest,
                             std::span<const codegen::DeviceModel> models, std::size_t jobs,
                             const Progress& progress);

// Loads what would serve each problem, at any alignment.
std::vector<Failure> preload(Executor& executor, const Manifest& manifest);

// Throws an Error that lists them all.
void throw_if_any(std::span<const Failure> failures, const Manifest& manifest);

}  // namespace kiln::runtime
