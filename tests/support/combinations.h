// Choosing test cases from a space too large to run whole. The choice is the same on every run.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codegen/fields.h"

namespace kiln::test {

// The values that each field can take. An empty one leaves the field out.
using Factors = std::map<std::string, std::vector<std::string>>;
using Allowed = std::function<bool(const codegen::Settings&)>;

enum class Cover {
  kValues,  // Each value of each field appears.
  kPairs,   // Any two values of two fields that are allowed together meet.
};

// Few cases that cover the factors.
// KILN_TEST_SWEEP=N adds N random cases, or every case if there are no more than that.
std::vector<codegen::Settings> covering_cases(const Factors& factors, const Allowed& allowed,
                                              Cover cover = Cover::kPairs);

// N from KILN_TEST_SWEEP, or 0.
std::size_t sweep_size();

}  // namespace kiln::test
