#include "runtime/core/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "codegen/fields.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

// No address space is larger, and sums of a few such sizes cannot overflow.
constexpr std::int64_t kMaxSpan = std::int64_t{1} << 56;

constexpr auto kDlpackTypes = std::to_array<std::pair<DType, DLDataType>>({
    {DType::kBFloat16, {kDLBfloat, 16, 1}},
    {DType::kFloat32, {kDLFloat, 32, 1}},
    {DType::kInt64, {kDLInt, 64, 1}},
    {DType::kFloat16, {kDLFloat, 16, 1}},
    {DType::kInt32, {kDLInt, 32, 1}},
    {DType::kBool, {6, 8, 1}},  // Older versions of DLPack lack kDLBool.
});

DType from_dlpack(DLDataType type) {
  for (const auto& [dtype, known] : kDlpackTypes) {
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1) return dtype;
  }
  return DType::kNone;
}

std::string text_of(DLDataType type) {
  constexpr std::array kKinds = {"int", "uint", "fp", "handle", "bf", "complex", "bool"};
  if (type.code >= kKinds.size()) return fmt::format("DLPack code {}", type.code);
  const std::string element = fmt::format("{}{}", kKinds[type.code], type.bits);
  return type.lanes == 1 ? element : fmt::format("{} x {}", element, type.lanes);
}

// Whether a * b is within kMaxSpan of zero.
bool multiply(std::int64_t a, std::int64_t b, std::int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product >= -kMaxSpan && product <= kMaxSpan;
}

}  // namespace

DLDataType to_dlpack(DType dtype) {
  return std::ranges::find(kDlpackTypes, dtype, &std::pair<DType, DLDataType>::first)->second;
}

std::string text_of(DLDevice device) {
  if (device.device_type == kDLCPU) return "the host";
  if (device.device_type == kDLCUDA) return fmt::format("cuda:{}", device.device_id);
  return fmt::format("a device of DLPack type {}", static_cast<int>(device.device_type));
}

std::string text_of(Shape shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string DTypes::text() const {
  std::vector<std::string_view> names;
  const auto all = names_of(DType::kNone);
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (contains(static_cast<DType>(i))) names.push_back(all[i]);
  }
  if (names.size() == 1) return std::string(names.front());
  return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
}

DType checked_dtype(const char* name, DLDataType type, DTypes allowed) {
  const DType dtype = from_dlpack(type);
  if (!allowed.contains(dtype))
    reject("{} has dtype {}, but must be {}", name, text_of(type), allowed.text());
  return dtype;
}

void Tensor::inspect(DTypes allowed) {
  dtype_ = checked_dtype(name_, tensor_->dtype, allowed);
  if (rank() < 0 || rank() > kMaxRank) {
    reject("{} has {} dimensions, but may have from 0 to {}", name_, rank(), kMaxRank);
  }
  if (rank() > 0 && tensor_->shape == nullptr) reject("{} has dimensions, but a null shape", name_);
  if (tensor_->data != nullptr) data_ = static_cast<char*>(tensor_->data) + tensor_->byte_offset;
  measure();
}

void Tensor::measure() {
  // Dimensions of size 0 are left out of the product, so that a stride cannot overflow either.
  std::int64_t product = 1;
  std::int64_t below = 0;
  std::int64_t above = 1;
  bool empty = false;
  for (int dim = rank() - 1; dim >= 0; --dim) {
    const std::int64_t extent = tensor_->shape[dim];
    if (extent < 0) reject_shape("have no negative size");
    empty |= extent == 0;
    if (extent <= 1) continue;
    const std::int64_t step = tensor_->strides != nullptr ? tensor_->strides[dim] : product;
    contiguous_ &= step == product;
    if (!multiply(product, extent, product)) reject_shape("have at most 2^56 elements");
    std::int64_t reach = 0;
    if (!multiply(step, extent - 1, reach)) reject_strides("span at most 2^56 elements");
    (reach < 0 ? below : above) += reach;
  }
  contiguous_ |= empty;
  if (empty) return;
  elements_ = product;
  const auto address = reinterpret_cast<std::uintptr_t>(data_);
  lowest_ = address + static_cast<std::uintptr_t>(below) * size_of(dtype_);
  end_ = address + static_cast<std::uintptr_t>(above) * size_of(dtype_);
}

std::int64_t Tensor::stride(int dim) const {
  if (tensor_->strides != nullptr) return tensor_->strides[dim];
  std::int64_t step = 1;
  for (int inner = dim + 1; inner < rank(); ++inner) step *= tensor_->shape[inner];
  return step;
}

bool Tensor::is_same_view(const Tensor& other) const {
  if (data_ != other.data_ || dtype_ != other.dtype_) return false;
  if (!std::ranges::equal(shape(), other.shape())) return false;
  for (int dim = 0; dim < rank(); ++dim) {
    if (shape()[dim] > 1 && stride(dim) != other.stride(dim)) return false;
  }
  return true;
}

void Tensor::require_shape(Shape leading, std::optional<std::int64_t> last) const {
  if (shape().size() == leading.size() + (last ? 1 : 0) &&
      std::equal(leading.begin(), leading.end(), shape().begin()) && (!last || width() == *last)) {
    return;
  }
  std::vector<std::int64_t> wanted(leading.begin(), leading.end());
  if (last) wanted.push_back(*last);
  reject_shape("have shape " + text_of(wanted));
}

std::int64_t Tensor::require_rows(Shape leading) const {
  if (shape().size() != leading.size() + 1 ||
      !std::equal(leading.begin(), leading.end(), shape().begin())) {
    reject_shape(fmt::format("have the leading dimensions {} and one more", text_of(leading)));
  }
  return width();
}

void Tensor::require_one_element() const {
  if (elements_ != 1) reject_shape("have one element");
}

void Tensor::require_contiguous() const {
  if (!contiguous_) reject_strides("be contiguous");
}

void Tensor::require_contiguous_rows() const {
  if (!contiguous_ && width() > 1 && stride(rank() - 1) != 1) {
    reject_strides("have stride 1 along its last dimension");
  }
}

void Tensor::reject_shape(std::string_view rule) const {
  reject("{} has shape {}, but must {}", name_, text_of(shape()), rule);
}

void Tensor::reject_strides(std::string_view rule) const {
  std::vector<std::int64_t> strides(rank());
  for (int dim = 0; dim < rank(); ++dim) strides[dim] = stride(dim);
  reject("{} has shape {} and strides {}, but must {}", name_, text_of(shape()), text_of(strides),
         rule);
}

}  // namespace kiln::runtime
