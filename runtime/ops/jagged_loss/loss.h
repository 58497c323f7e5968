// The losses on jagged input. kiln/jagged.h describes the arguments.
#pragma once

#include "kiln/jagged.h"
#include "runtime/core/runtime.h"
#include "runtime/ops/linear_cross_entropy/linear_cross_entropy.h"

namespace kiln::runtime {

// `Loss` is the type of the loss's own arguments, which are passed at this library's size.
template <class Loss>
void jagged_loss(Runtime& runtime, const kiln_jagged_loss_args& args, const Loss& loss,
                 const kiln_call& call, bool backward);

template <class Loss>
WorkspaceBytes jagged_loss_workspace_bytes(const Runtime& runtime,
                                           const kiln_jagged_loss_args& args, const Loss& loss,
                                           bool backward);

}  // namespace kiln::runtime
