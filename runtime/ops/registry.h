// The built-in operators and a catalog's, by name.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/ops/catalog.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {

// The built-in ones.
std::span<const Operator* const> all_operators();

// Those that the command offers.
std::vector<const Operator*> listed_operators();

// The first of that name, unless another claims the fields. Throws, with the nearest name, if there
// is none.
const Operator& find_operator(std::string_view name, const codegen::Settings& fields = {},
                              const Catalog& catalog = Catalog::of_environment());

}  // namespace kiln::runtime
