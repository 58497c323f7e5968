// Offsets from lengths. kiln/jagged.h describes the arguments.
#pragma once

#include <cstddef>

#include "kiln/jagged.h"
#include "runtime/core/runtime.h"

namespace kiln::runtime {

void jagged_offsets(Runtime& runtime, const kiln_jagged_offsets_args& args, const kiln_call& call);
std::size_t jagged_offsets_workspace_bytes(const kiln_jagged_offsets_args& args);

}  // namespace kiln::runtime
