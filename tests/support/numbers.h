// Numbers in each dtype, worked out with no help from the library.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <span>

#include "codegen/dtype.h"

namespace kiln::test {

using codegen::DType;

// The nearest value of the type, with ties to even.
double round_to(DType dtype, double value);

void encode(DType dtype, double value, std::byte* place);
double decode(DType dtype, const std::byte* place);

// The most by which rounding to the type can move a value of this size.
double rounding_error(DType dtype, double value);

// Whether each actual[i] is within tolerance(i) of expected[i]. NaN and infinities must match.
testing::AssertionResult all_close(std::span<const double> actual, std::span<const double> expected,
                                   const std::function<double(std::size_t)>& tolerance);

testing::AssertionResult all_equal(std::span<const double> actual,
                                   std::span<const double> expected);

}  // namespace kiln::test
