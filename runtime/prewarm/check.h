// Whether a runtime's caches would serve a manifest with the JIT off. It takes no GPU or NVRTC.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/core/runtime.h"
#include "runtime/prewarm/failures.h"

namespace kiln::runtime {

struct Checked {
  std::vector<Failure> misses;     // Lines whose calls could fail.
  std::vector<std::string> notes;  // Why others would be slower than they could be.
};

Checked check(Runtime& runtime, const Manifest& manifest,
              std::span<const codegen::DeviceModel> models);

}  // namespace kiln::runtime
