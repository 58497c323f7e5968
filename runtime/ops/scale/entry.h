// Generated from codegen/ops/scale/declaration.py by `tools/dev generate`.
// The functions that this folder defines for the rest of the library.
#pragma once

#include <vector>

#include "kiln/scale.h"
#include "runtime/core/call.h"

namespace kiln::runtime {

void scale(Runtime& runtime, const kiln_scale_args& args, const kiln_call& call, bool backward);

class Operator;

// What the command, the tuner and manifests know it as.
std::vector<const Operator*> scale_operators();

}  // namespace kiln::runtime
