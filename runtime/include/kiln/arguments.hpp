// The part of kiln.hpp that all operators take: tensors, scalars, calls and errors.
#ifndef KILN_ARGUMENTS_HPP_
#define KILN_ARGUMENTS_HPP_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kiln/runtime.h"

namespace kiln {

class Error : public std::runtime_error {
 public:
  Error(kiln_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  kiln_status status() const { return status_; }

 private:
  kiln_status status_;
};

inline constexpr DLDataType kFloat16 = {kDLFloat, 16, 1};
inline constexpr DLDataType kBFloat16 = {kDLBfloat, 16, 1};
inline constexpr DLDataType kFloat32 = {kDLFloat, 32, 1};
inline constexpr DLDataType kInt32 = {kDLInt, 32, 1};
inline constexpr DLDataType kInt64 = {kDLInt, 64, 1};
inline constexpr DLDataType kBool = {6, 8, 1};  // Older versions of DLPack lack kDLBool.

inline constexpr DLDevice kHost = {kDLCPU, 0};
constexpr DLDevice gpu(int ordinal = 0) { return {kDLCUDA, ordinal}; }

// A view of memory that someone else owns. Strides count elements; none means contiguous.
class Tensor {
 public:
  Tensor(const void* data, DLDevice device, DLDataType dtype, std::vector<std::int64_t> shape,
         std::vector<std::int64_t> strides = {})
      : shape_(std::move(shape)),
        strides_(std::move(strides)),
        view_{const_cast<void*>(data),
              device,
              static_cast<int>(shape_.size()),
              dtype,
              shape_.data(),
              strides_.empty() ? nullptr : strides_.data(),
              0} {
    if (!strides_.empty() && strides_.size() != shape_.size()) {
      throw Error(KILN_INVALID_ARGUMENT,
                  "a tensor must have as many strides as dimensions, or none");
    }
  }

  // A moved vector keeps its storage, so only a copy has to point the view anew.
  Tensor(const Tensor& other)
      : Tensor(other.view_.data, other.view_.device, other.view_.dtype, other.shape_,
               other.strides_) {}
  Tensor(Tensor&&) noexcept = default;
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor& operator=(Tensor&&) noexcept = default;
  ~Tensor() = default;

  const DLTensor& dlpack() const { return view_; }

 private:
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  DLTensor view_;
};

// An argument that is a Tensor, a DLTensor or absent. It refers to them, so it takes no temporary.
class TensorRef {
 public:
  TensorRef() = default;
  TensorRef(const DLTensor* tensor) : tensor_(tensor) {}
  TensorRef(const DLTensor& tensor) : tensor_(&tensor) {}
  TensorRef(const Tensor& tensor) : tensor_(&tensor.dlpack()) {}
  TensorRef(const DLTensor&&) = delete;
  TensorRef(const Tensor&&) = delete;

  const DLTensor* get() const { return tensor_; }

 private:
  const DLTensor* tensor_ = nullptr;
};

// An argument that is a float, an fp32 tensor on the device or absent.
class Scalar {
 public:
  Scalar() = default;
  Scalar(float value) : value_(value) {}
  Scalar(TensorRef tensor) : tensor_(tensor) {}
  Scalar(const DLTensor& tensor) : tensor_(tensor) {}
  Scalar(const Tensor& tensor) : tensor_(tensor) {}
  Scalar(const DLTensor&&) = delete;
  Scalar(const Tensor&&) = delete;

  kiln_scalar get() const { return {value_ ? &*value_ : nullptr, tensor_.get()}; }

 private:
  std::optional<float> value_;
  TensorRef tensor_;
};

// Mirrors kiln_call.
struct Call {
  void* stream = nullptr;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  TensorRef status = {};
};

struct WorkspaceBytes {
  std::size_t minimum = 0;
  std::size_t preferred = 0;
};

namespace detail {

inline void check(kiln_status status) {
  if (status != KILN_OK) throw Error(status, kiln_last_error());
}

template <class T>
const T* to_c(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

inline kiln_call to_c(const Call& call) {
  return {sizeof(kiln_call), call.stream, call.workspace, call.workspace_bytes, call.status.get()};
}

}  // namespace detail
}  // namespace kiln

#endif  // KILN_ARGUMENTS_HPP_
