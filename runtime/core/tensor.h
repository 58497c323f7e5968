#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "codegen/dtype.h"

namespace kiln::runtime {

using codegen::DType;
using Shape = std::span<const std::int64_t>;

DLDataType to_dlpack(DType dtype);
std::string text_of(DLDevice device);
std::string text_of(Shape shape);

// Managed memory is on its GPU, and all CPU memory is in one place.
inline DLDevice canonical(DLDevice device) {
  if (device.device_type == kDLCPU) return {kDLCPU, 0};
  return {device.device_type == kDLCUDAManaged ? kDLCUDA : device.device_type, device.device_id};
}

// The types that an argument may have.
class DTypes {
 public:
  constexpr DTypes(std::initializer_list<DType> dtypes) : DTypes(std::span<const DType>(dtypes)) {}
  constexpr explicit DTypes(std::span<const DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= 1U << static_cast<unsigned>(dtype);
  }

  constexpr bool contains(DType dtype) const {
    return (bits_ >> static_cast<unsigned>(dtype) & 1) != 0;
  }
  std::string text() const;

 private:
  unsigned bits_ = 0;
};

inline constexpr DTypes kFloats = {DType::kFloat16, DType::kBFloat16, DType::kFloat32};
inline constexpr DTypes kIndices = {DType::kInt32, DType::kInt64};

// Refuses a type that is not among those allowed.
DType checked_dtype(const char* name, DLDataType type, DTypes allowed);

// A tensor argument that is well formed, or absent. Every check throws std::invalid_argument that
// names the argument, its value and the rule.
class Tensor {
 public:
  static constexpr int kMaxRank = 64;

  Tensor() = default;

  // It reads the description alone, so the data need not exist.
  Tensor(const char* name, const DLTensor* tensor, DTypes allowed) : name_(name), tensor_(tensor) {
    if (tensor != nullptr) inspect(allowed);
  }

  explicit operator bool() const { return tensor_ != nullptr; }
  const char* name() const { return name_; }
  DType dtype() const { return dtype_; }

  template <class T = void>
  T* data() const {
    return static_cast<T*>(data_);
  }

  // The rest need a tensor that is present.
  DLDevice device() const { return canonical(tensor_->device); }
  int rank() const { return tensor_->ndim; }
  Shape shape() const { return {tensor_->shape, static_cast<std::size_t>(rank())}; }
  std::int64_t elements() const { return elements_; }
  std::int64_t width() const { return shape().back(); }
  std::int64_t stride(int dim) const;
  bool is_contiguous() const { return contiguous_; }

  // The addresses from the first byte of any element to just past the last.
  std::uintptr_t lowest_address() const { return lowest_; }
  std::uintptr_t end_address() const { return end_; }

  bool is_same_view(const Tensor& other) const;

  // `leading`, followed by `last` if that is given.
  void require_shape(Shape leading, std::optional<std::int64_t> last = {}) const;

  // `leading`, followed by one more dimension of any size, which it returns.
  std::int64_t require_rows(Shape leading) const;

  void require_one_element() const;
  void require_contiguous() const;
  void require_contiguous_rows() const;

  [[noreturn]] void reject_shape(std::string_view rule) const;
  [[noreturn]] void reject_strides(std::string_view rule) const;

 private:
  void inspect(DTypes allowed);
  void measure();

  const char* name_ = "";
  const DLTensor* tensor_ = nullptr;
  void* data_ = nullptr;
  DType dtype_ = DType::kNone;
  bool contiguous_ = true;
  std::int64_t elements_ = 0;
  std::uintptr_t lowest_ = 0;
  std::uintptr_t end_ = 0;
};

}  // namespace kiln::runtime
