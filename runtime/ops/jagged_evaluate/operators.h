// The operators that are expressions, as the requests that run them. kiln/jagged.h describes their
// arguments, which must outlive the requests.
#pragma once

#include "kiln/jagged.h"
#include "runtime/ops/jagged_evaluate/expansion.h"
#include "runtime/ops/jagged_evaluate/request.h"

namespace kiln::runtime {

Requests requests_for(const kiln_jagged_validate_args& args);
Requests requests_for(const kiln_jagged_copy_args& args);
Requests requests_for(const kiln_jagged_evaluate_args& args, const Expansion& expression);
Requests requests_for(const kiln_jagged_reduce_args& args, bool backward);
Requests requests_for(const kiln_jagged_normalize_args& args, bool backward);

// Refuses an argument that is absent.
JaggedTensor required_tensor(const char* name, const kiln_jagged_tensor& given,
                             DTypes allowed = kAnyType);

}  // namespace kiln::runtime
