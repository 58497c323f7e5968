// kiln/scale.h describes the arguments.
#pragma once

#include "kiln/scale.h"
#include "runtime/core/runtime.h"

namespace kiln::runtime {

void scale(Runtime& runtime, const kiln_scale_args& args, const kiln_call& call);

}  // namespace kiln::runtime
