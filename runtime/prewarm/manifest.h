// A list of the problems that a program will pose. docs/formats.md gives the format.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "codegen/any_problem.h"
#include "runtime/ops/catalog.h"
#include "runtime/prewarm/document.h"

namespace kiln::runtime {

// Of the values that a manifest lists. The buckets that it leaves out do not count.
inline constexpr std::size_t kMaxCombinations = 10'000;

struct Manifest {
  struct Item {
    int line;
    codegen::AnyProblem problem;
    codegen::Settings fields;  // For an example. The last bucket is left to the operator's choice.
  };

  std::string name;
  std::vector<Item> items;  // With every list and bucket expanded.
};

// Both throw std::invalid_argument with the name and the line.
Manifest parse_manifest(const Document& document,
                        const Catalog& catalog = Catalog::of_environment());
Manifest read_manifest(const std::string& source,
                       const Catalog& catalog = Catalog::of_environment());

}  // namespace kiln::runtime
