#include "runtime/registry/tensor_set.h"

#include <algorithm>
#include <utility>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

std::size_t bytes_of(DLDataType dtype, Shape shape) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  std::size_t bytes = dtype.bits / 8;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      reject("no tensor can have the shape {}", text_of(shape));
    }
  }
  return bytes;
}

}  // namespace

OwnedTensor::OwnedTensor(Device& device, DLDataType dtype, std::vector<std::int64_t> shape,
                         std::size_t skipped_bytes)
    : shape_(std::move(shape)),
      bytes_(bytes_of(dtype, shape_)),
      memory_(device.allocate(skipped_bytes + bytes_)),
      view_{static_cast<std::byte*>(memory_.get()) + skipped_bytes,
            device.id(),
            static_cast<int>(shape_.size()),
            dtype,
            shape_.data(),
            nullptr,
            0} {}

const OwnedTensor& TensorSet::add_input(const std::string& name, DLDataType dtype,
                                        const std::vector<std::int64_t>& shape,
                                        std::size_t skipped_bytes) {
  return inputs_.try_emplace(name, device_, dtype, shape, skipped_bytes).first->second;
}

const DLTensor* TensorSet::output(const std::string& name, DType dtype,
                                  const std::vector<std::int64_t>& shape) {
  return &outputs_.try_emplace(name, device_, to_dlpack(dtype), shape).first->second.view();
}

const DLTensor* TensorSet::input(std::string_view name) const {
  const auto found = inputs_.find(name);
  return found != inputs_.end() ? &found->second.view() : nullptr;
}

void TensorSet::reuse_outputs(const std::vector<std::string>& names) {
  for (const std::string& name : names) inputs_.insert(outputs_.extract(name));
  outputs_.clear();
}

}  // namespace kiln::runtime
