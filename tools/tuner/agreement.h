// Whether a candidate's output is the default's, but for the order of its sums.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "codegen/dtype.h"
#include "runtime/target/device.h"

namespace kiln::tuner {

struct OutputPair {
  codegen::DType dtype;
  std::size_t elements;
  const void* expected;  // Both are on the device.
  const void* actual;
};

// Describes an element that differs, if there is one. Unless `in_full`, it reads only some pieces
// of a large output: the first, the last and others spread between them.
std::optional<std::string> find_disagreement(runtime::Device& device, const OutputPair& output,
                                             bool in_full);

}  // namespace kiln::tuner
