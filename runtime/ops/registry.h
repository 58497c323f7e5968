// The built-in operators, by name.
#pragma once

#include <span>
#include <string_view>

#include "runtime/registry/operator.h"

namespace kiln::runtime {

std::span<const Operator* const> all_operators();

// Throws, with the nearest name, if there is none.
const Operator& find_operator(std::string_view name);

}  // namespace kiln::runtime
