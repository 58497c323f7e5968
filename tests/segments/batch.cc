#include "tests/segments/batch.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <stdexcept>

namespace kiln::test {
namespace {

Shape with_rows(std::int64_t rows, Shape trailing) {
  trailing.insert(trailing.begin(), rows);
  return trailing;
}

}  // namespace

Structure Structure::of(const Shape& lengths, bool holes, bool margins) {
  Structure structure{{margins ? 3 : 0}, lengths, 0, holes};
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    constexpr std::array kGaps = {2, 0, 300, 1, 0};
    structure.offsets.push_back(structure.offsets.back() + lengths[i] +
                                (holes ? kGaps[std::min(i, i % 2 + 3)] : 0));
  }
  structure.rows = structure.offsets.back() + (margins ? 5 : 0);
  return structure;
}

Values Structure::pack(const Segments& segments, std::int64_t width, double filler) const {
  Values values(rows * width, filler);
  for (std::int64_t b = 0; b < count(); ++b) {
    if (std::ssize(segments.at(b)) != lengths[b] * width)
      throw std::logic_error("a segment has the wrong size");
    std::ranges::copy(segments[b], values.begin() + offsets[b] * width);
  }
  return values;
}

std::int64_t elements_in(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

const DLTensor& Tensors::dense(DType dtype, const Shape& shape, const Values& values,
                               Layout layout) {
  return owned_.emplace_back(dtype, shape, values, layout).view();
}

const DLTensor& Tensors::integers(const Shape& values, DType dtype) {
  return dense(dtype, {std::ssize(values)}, {values.begin(), values.end()});
}

const JaggedTensor& Tensors::jagged(const Structure& structure, DType dtype, const Shape& trailing,
                                    const Segments& segments, DType offsets) {
  const double poison = is_float(dtype) ? NAN : dtype == DType::kBool ? 1 : 1e9;
  const Values values =
      segments.empty() ? Values() : structure.pack(segments, elements_in(trailing), poison);
  return views_.emplace_back(dense(dtype, with_rows(structure.rows, trailing), values),
                             integers(structure.offsets, offsets),
                             structure.has_holes ? &integers(structure.lengths, offsets) : nullptr);
}

const JaggedTensor& Tensors::like(const JaggedTensor& model, DType dtype, const Shape& trailing,
                                  const Values& values) {
  const Shape shape = with_rows(model.values().dlpack().shape[0], trailing);
  return views_.emplace_back(model.with_values(dense(dtype, shape, values)));
}

Values Tensors::values(JaggedRef tensor) const {
  const auto start = [](const DLTensor& view) {
    return static_cast<char*>(view.data) + view.byte_offset;
  };
  for (const GuardedTensor& owned : owned_) {
    if (start(owned.view()) == start(*tensor.get().values)) return owned.values();
  }
  throw std::logic_error("the tensor is not one of these");
}

void JaggedTest::TearDown() {
  if (!IsSkipped()) runtime.check_faults(device_id());
}

Values JaggedTest::random(std::int64_t count) {
  std::normal_distribution<double> normal;
  Values values(count);
  for (double& value : values) value = std::round(normal(generator) * 32) / 32;
  return values;
}

Segments JaggedTest::random(const Structure& structure, std::int64_t width) {
  Segments segments;
  for (const std::int64_t length : structure.lengths) segments.push_back(random(length * width));
  return segments;
}

void JaggedTest::expect_values(JaggedRef tensor, const Values& expected, double tolerance) const {
  EXPECT_TRUE(all_close(values(tensor), expected, [&](std::size_t) { return tolerance; }));
}

void JaggedTest::expect_fault(std::string_view message) {
  EXPECT_THAT([&] { runtime.check_faults(device_id()); },
              testing::ThrowsMessage<Error>(testing::HasSubstr(std::string(message))));
}

}  // namespace kiln::test
