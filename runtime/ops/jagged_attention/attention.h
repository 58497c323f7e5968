// Attention, whose arguments kiln/attention.h describes.
#pragma once

#include <cstddef>

#include "kiln/attention.h"
#include "runtime/core/runtime.h"

namespace kiln::runtime {

void jagged_attention(Runtime& runtime, const kiln_jagged_attention_args& args,
                      const kiln_call& call, bool backward);

// It needs the query, the key and the value alone.
std::size_t jagged_attention_workspace_bytes(const kiln_jagged_attention_args& args, bool backward);

}  // namespace kiln::runtime
