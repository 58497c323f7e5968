#pragma once

#include "codegen/expression/graph.h"

namespace kiln::codegen::expression {

// The derivative of `value` by `variable`, which is a symbol or a read. It is element by element,
// so it throws std::invalid_argument if a reduction lies between the two.
Id derivative(Graph& graph, Id value, Id variable);

}  // namespace kiln::codegen::expression
