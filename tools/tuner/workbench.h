#pragma once

#include <dlpack/dlpack.h>

#include <memory>

#include "runtime/core/runtime.h"
#include "tools/tuner/measurer.h"

namespace kiln::tuner {

// The measurer in this process. A fault on a GPU ruins it, and a hang never returns; see worker.h.
// `runtime` must have no tuning table, as it runs the default.
std::unique_ptr<Measurer> make_workbench(runtime::Runtime& runtime, DLDevice device);

}  // namespace kiln::tuner
