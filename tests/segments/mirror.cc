#include "tests/segments/mirror.h"

#include <cmath>
#include <utility>

namespace kiln::test {
namespace {

using reference::Sum;

std::vector<Sum> drawn(const Mirror::Form& form, std::mt19937& generator,
                       const Structure* structure) {
  std::normal_distribution<double> normal;
  std::vector<Sum> values(elements_in(form.shape), NAN);
  const auto fill = [&](std::int64_t first, std::int64_t count) {
    for (std::int64_t i = first; i < first + count; ++i)
      values[i] = round_to(form.dtype, normal(generator));
  };
  if (structure == nullptr) {
    fill(0, std::ssize(values));
    return values;
  }
  const std::int64_t row = form.heads * form.shape.back();
  for (std::int64_t b = 0; b < structure->count(); ++b)
    fill(structure->offsets[b] * row, structure->lengths[b] * row);
  return values;
}

Values values_of(const std::vector<Sum>& sums) {
  Values values;
  for (const Sum& sum : sums) values.push_back(sum.value);
  return values;
}

}  // namespace

Mirror::Mirror(std::string name, const Form& form)
    : name_(std::move(name)),
      form_(form),
      exact_(elements_in(form.shape)),
      tensor_(form.dtype, form.shape, form.layout) {}

Mirror::Mirror(const Form& form, std::mt19937& generator, const Structure* structure)
    : form_(form),
      exact_(drawn(form, generator, structure)),
      tensor_(form.dtype, form.shape, values_of(exact_), form.layout) {}

std::size_t Mirror::index_of(const Part& part, std::int64_t row, std::int64_t column) const {
  return ((part.first + row) * form_.heads + part.head) * form_.shape.back() + column;
}

reference::Matrix Mirror::get(const Part& part) const {
  reference::Matrix matrix(part.rows, form_.shape.back());
  for (std::int64_t i = 0; i < matrix.rows; ++i) {
    for (std::int64_t j = 0; j < matrix.columns; ++j)
      matrix(i, j) = exact_.at(index_of(part, i, j));
  }
  return matrix;
}

void Mirror::add(const Part& part, const reference::Matrix& matrix) {
  for (std::int64_t i = 0; i < matrix.rows; ++i) {
    for (std::int64_t j = 0; j < matrix.columns; ++j)
      exact_.at(index_of(part, i, j)) += matrix(i, j);
  }
}

void Mirror::check(double share) const {
  SCOPED_TRACE(name_);
  const Values values = actual();
  // What fp32 loses, and what is too small for fp16.
  const auto floor = [&](std::size_t i) {
    return rounding_error(form_.dtype, exact_[i].value) +
           (exact_[i].size > 0 ? 1e-6 * (exact_[i].size + 1) : 0);
  };
  ASSERT_TRUE(all_close(values, values_of(exact_),
                        [&](std::size_t i) { return share * exact_[i].size + floor(i); }));
  double errors = 0;
  double allowed = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(exact_[i].value)) continue;
    errors += std::pow(values[i] - exact_[i].value, 2);
    allowed += std::pow(share * std::abs(exact_[i].value) + floor(i), 2);
  }
  EXPECT_LE(std::sqrt(errors), std::sqrt(allowed));
}

Placed::Placed(const Structure& structure, DType dtype)
    : Structure(structure),
      offsets_(dtype, {count() + 1}, Values(offsets.begin(), offsets.end())),
      lengths_(dtype, {count()}, Values(lengths.begin(), lengths.end())) {}

kiln_jagged_tensor Placed::over(const DLTensor& values) const {
  return {&values, &offsets_.view(), has_holes ? &lengths_.view() : nullptr, 1};
}

}  // namespace kiln::test
