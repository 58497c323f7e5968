// Source that bounds an integer or a bool while some of its symbols run through ranges, over the
// Range of templates/expression/ranges.cuh.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "codegen/expression/emitter.h"

namespace kiln::codegen::expression {

struct RangingSymbol {
  std::int64_t symbol;
  std::string range;  // The source of its Range.

  // The source of a function that takes that Range and a function of `context`, and tries the
  // latter on each value. That bounds what no rule can, such as a read, if no other symbol ranges
  // in it.
  std::string try_each;
};

// The lines of a function that returns the Range. `leaf` may refer to `context`, whose range_of()
// takes a function of `context` in which nothing ranges.
std::vector<std::string> bounding_lines(const Graph& graph, Id value,
                                        std::span<const RangingSymbol> symbols,
                                        const Emitter::Leaf& leaf);

}  // namespace kiln::codegen::expression
