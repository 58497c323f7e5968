#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kiln.hpp"
#include "runtime/target/device.h"
#include "tests/support/numbers.h"

namespace kiln::test {

using Shape = std::vector<std::int64_t>;

// Ways to lay a tensor out. All but kEveryOther keep the last dimension contiguous.
enum class Layout : std::uint8_t {
  kContiguous,
  kOffset,      // Starts three elements past a 16-byte boundary.
  kPadded,      // Each row starts on such a boundary, with a gap before the next.
  kGapped,      // An odd gap follows every run of every dimension, so that none can merge.
  kTransposed,  // The leading dimensions are stored in reverse order.
  kReversed,    // The leading dimensions have negative strides.
  kEveryOther,
};

constexpr auto names_of(Layout /*tag*/) {
  return std::to_array<std::string_view>(
      {"contiguous", "offset", "padded", "gapped", "transposed", "reversed", "every_other"});
}

// A tensor on the test's device, between guard bands. The bands, the gaps and its own elements
// start as poison, which is NaN for floats. Its destructor fails the test if a band or gap changed.
class GuardedTensor {
 public:
  GuardedTensor(DType dtype, Shape shape, Layout layout = Layout::kContiguous);
  GuardedTensor(DType dtype, Shape shape, const std::vector<double>& values,
                Layout layout = Layout::kContiguous);
  GuardedTensor(const GuardedTensor&) = delete;
  GuardedTensor& operator=(const GuardedTensor&) = delete;
  ~GuardedTensor();

  // In row-major order, once the default stream is idle.
  std::vector<double> values() const;

  // Whether every byte is as it was at the start.
  bool untouched() const { return download() == initial_; }

  DType dtype() const { return dtype_; }
  const DLTensor& view() const { return view_; }
  operator TensorRef() const { return view_; }
  operator Scalar() const { return view_; }

 private:
  std::vector<std::byte> download() const;

  DType dtype_;
  Shape shape_;
  Shape strides_;
  std::vector<std::size_t> places_;  // Of each element, in bytes.
  std::vector<std::byte> initial_;
  runtime::Buffer memory_;
  DLTensor view_;
};

}  // namespace kiln::test
