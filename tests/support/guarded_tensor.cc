#include "tests/support/guarded_tensor.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "runtime/core/tensor.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

constexpr std::int64_t kGuardElements = 256;

Shape strides_for(const Shape& shape, Layout layout) {
  std::vector<std::size_t> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (layout == Layout::kTransposed && !shape.empty())
    std::reverse(inner_first.begin() + 1, inner_first.end());
  Shape strides(shape.size());
  std::int64_t step = layout == Layout::kEveryOther ? 2 : 1;
  for (const std::size_t dim : inner_first) {
    const bool is_last = dim + 1 == shape.size();
    strides[dim] = layout == Layout::kReversed && !is_last ? -step : step;
    step *= std::max<std::int64_t>(shape[dim], 1);
    if (layout == Layout::kPadded && is_last) step = step / 8 * 8 + 16;
    if (layout == Layout::kGapped) step += 5;
  }
  return strides;
}

// Each element's distance from the first, in row-major order.
std::vector<std::int64_t> offsets_of(const Shape& shape, const Shape& strides) {
  std::vector<std::int64_t> offsets = {0};
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    std::vector<std::int64_t> finer;
    finer.reserve(offsets.size() * shape[dim]);
    for (const std::int64_t offset : offsets) {
      for (std::int64_t i = 0; i < shape[dim]; ++i) finer.push_back(offset + i * strides[dim]);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

}  // namespace

GuardedTensor::GuardedTensor(DType dtype, Shape shape, Layout layout)
    : GuardedTensor(dtype, std::move(shape), {}, layout) {}

GuardedTensor::GuardedTensor(DType dtype, Shape shape, const std::vector<double>& values,
                             Layout layout)
    : dtype_(dtype), shape_(std::move(shape)), strides_(strides_for(shape_, layout)) {
  const std::vector<std::int64_t> offsets = offsets_of(shape_, strides_);
  if (!values.empty() && values.size() != offsets.size())
    throw std::logic_error("the values do not fill the shape");
  const auto [lowest, highest] =
      offsets.empty() ? std::ranges::minmax_result<std::int64_t>{} : std::ranges::minmax(offsets);
  const std::int64_t first = kGuardElements - lowest + (layout == Layout::kOffset ? 3 : 0);
  const int size = size_of(dtype);
  places_.reserve(offsets.size());
  for (const std::int64_t offset : offsets) places_.push_back((first + offset) * size);

  // All ones would be -1 for an integer, which is a right answer at times.
  initial_.assign((first + highest + kGuardElements) * size,
                  is_float(dtype) ? std::byte{0xff} : std::byte{0xa5});
  for (std::size_t i = 0; i < values.size(); ++i) encode(dtype, values[i], &initial_[places_[i]]);
  runtime::Device& device = executor().device();
  memory_ = device.allocate(initial_.size());
  device.copy(memory_.get(), initial_.data(), initial_.size(), nullptr);
  device.synchronize(nullptr);
  view_ = {memory_.get(),
           device.id(),
           static_cast<int>(shape_.size()),
           runtime::to_dlpack(dtype),
           shape_.data(),
           strides_.data(),
           static_cast<std::uint64_t>(first * size)};
}

GuardedTensor::~GuardedTensor() {
  std::vector<std::byte> bytes;
  EXPECT_NO_THROW(bytes = download());
  if (bytes.empty()) return;
  for (const std::size_t place : places_)
    std::copy_n(&initial_[place], size_of(dtype_), &bytes[place]);
  EXPECT_TRUE(bytes == initial_) << "memory around a tensor of shape " << runtime::text_of(shape_)
                                 << " was written";
}

std::vector<double> GuardedTensor::values() const {
  const std::vector<std::byte> bytes = download();
  std::vector<double> values;
  values.reserve(places_.size());
  for (const std::size_t place : places_) values.push_back(decode(dtype_, &bytes[place]));
  return values;
}

std::vector<std::byte> GuardedTensor::download() const {
  std::vector<std::byte> bytes(initial_.size());
  runtime::Device& device = executor().device();
  device.copy(bytes.data(), memory_.get(), bytes.size(), nullptr);
  device.synchronize(nullptr);
  return bytes;
}

}  // namespace kiln::test
