// The two stages that come before traffic: compiling a manifest, and loading it onto a device.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/core/runtime.h"
#include "runtime/prewarm/failures.h"
#include "runtime/prewarm/manifest.h"

namespace kiln::runtime {

using Progress = std::function<void(std::size_t done, std::size_t total)>;

// Compiles each problem, its tuned plans and its fallbacks for each model into the writable cache,
// on `jobs` threads or one a core, and adds any table that the runtime names to that cache's. It
// never initialises the driver. What would fail every line, such as a missing compiler or a full
// disk, is thrown.
std::vector<Failure> prewarm(Runtime& runtime, const Manifest& manifest,
                             std::span<const codegen::DeviceModel> models, std::size_t jobs,
                             const Progress& progress);

// What a device must have a plan for, if it is to serve the item at any alignment and strides.
std::vector<codegen::AnyProblem> problems_to_serve(const Manifest::Item& item);

// Loads what would serve each of those.
std::vector<Failure> preload(Executor& executor, const Manifest& manifest);

}  // namespace kiln::runtime
