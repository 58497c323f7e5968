// Jagged tensors for tests: built from their segments, with poison in every hole.
#pragma once

#include <gmock/gmock.h>

#include <list>
#include <random>
#include <string_view>
#include <vector>

#include "tests/support/guarded_tensor.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {

using Values = std::vector<double>;
using Segments = std::vector<Values>;  // Each one's elements, row after row.

// Where some segments lie among the rows.
struct Structure {
  Shape offsets;
  Shape lengths;
  std::int64_t rows = 0;
  bool has_holes = false;

  // With `holes`, gaps follow most segments. With `margins`, rows come before and after them all.
  static Structure of(const Shape& lengths, bool holes = false, bool margins = false);

  std::int64_t count() const { return std::ssize(lengths); }

  // The values of shape [rows, width] that have these segments, and `filler` elsewhere.
  Values pack(const Segments& segments, std::int64_t width, double filler) const;
};

std::int64_t elements_in(const Shape& shape);

// Owns tensors on the test's device. An empty list of values leaves a tensor poisoned.
class Tensors {
 public:
  const DLTensor& dense(DType dtype, const Shape& shape, const Values& values = {},
                        Layout layout = Layout::kContiguous);
  const DLTensor& integers(const Shape& values, DType dtype = DType::kInt64);

  // A structure of its own, on values of shape [rows, trailing...].
  const JaggedTensor& jagged(const Structure& structure, DType dtype, const Shape& trailing,
                             const Segments& segments = {}, DType offsets = DType::kInt64);

  // Other values for the structure of `model`.
  const JaggedTensor& like(const JaggedTensor& model, DType dtype, const Shape& trailing,
                           const Values& values = {});

  // In row-major order.
  Values values(JaggedRef tensor) const;

 private:
  std::list<GuardedTensor> owned_;
  std::list<JaggedTensor> views_;
};

class JaggedTest : public KernelTest, protected Tensors {
 protected:
  void TearDown() override;

  // Normal, and exact in every float type.
  Values random(std::int64_t count);
  Segments random(const Structure& structure, std::int64_t width);

  void expect_values(JaggedRef tensor, const Values& expected, double tolerance = 0) const;
  void expect_fault(std::string_view message);

  Runtime runtime = make_runtime();
  std::mt19937 generator{1};
};

}  // namespace kiln::test
