// A tensor on the test's device, beside the float64 values that it has or should get.
#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "tests/segments/batch.h"
#include "tests/segments/matrix.h"

namespace kiln::test {

// Some rows of a tensor [rows, heads, width], in one head.
struct Part {
  std::int64_t first;
  std::int64_t rows;
  std::int64_t head = 0;

  static Part of(const Structure& structure, std::int64_t segment, std::int64_t head = 0) {
    return {structure.offsets[segment], structure.lengths[segment], head};
  }
};

// Its last axis is the width, and with `heads` the one before that has them.
class Mirror {
 public:
  struct Form {
    DType dtype;
    Shape shape;
    Layout layout = Layout::kContiguous;
    std::int64_t heads = 1;
  };

  // An output, which starts as poison and should get zeros, but for what is added.
  Mirror(std::string name, const Form& form);

  // Normal numbers, with NaN in the rows that `structure` leaves out.
  Mirror(const Form& form, std::mt19937& generator, const Structure* structure = nullptr);

  const DLTensor& view() const { return tensor_.view(); }
  Values actual() const { return tensor_.values(); }

  reference::Matrix get(const Part& part) const;
  void add(const Part& part, const reference::Matrix& matrix);
  const reference::Sum& at(std::size_t index) const { return exact_[index]; }
  reference::Sum& at(std::size_t index) { return exact_[index]; }

  // Each element may be off by `share` of the size of its terms, and then be rounded. That is the
  // worst case, so the norm of the errors must also be no more than that share of the tensor's.
  void check(double share) const;

 private:
  std::size_t index_of(const Part& part, std::int64_t row, std::int64_t column) const;

  std::string name_;
  Form form_;
  std::vector<reference::Sum> exact_;
  GuardedTensor tensor_;
};

// The offsets and lengths of a structure, on the test's device.
class Placed : public Structure {
 public:
  explicit Placed(const Structure& structure, DType dtype = DType::kInt64);

  kiln_jagged_tensor over(const DLTensor& values) const;
  kiln_jagged_tensor over(const Mirror& values) const { return over(values.view()); }

 private:
  GuardedTensor offsets_;
  GuardedTensor lengths_;
};

}  // namespace kiln::test
