#include "runtime/segments/named_tensors.h"

#include <algorithm>
#include <bit>

#include "runtime/segments/jagged_tensor.h"

namespace kiln::runtime {

const DLTensor* NamedTensors::output_like(const std::string& name, const DLTensor* model) {
  if (model == nullptr) return nullptr;
  const Tensor checked(name.c_str(), model, kAnyType);
  return output(name, checked.dtype(), {checked.shape().begin(), checked.shape().end()});
}

const DLTensor* NamedTensors::upstream_of(const DLTensor& out, DType dtype) {
  const DLTensor* given = input("grad_output");
  return given != nullptr ? given : ones("grad_output", dtype, {out.shape, out.shape + out.ndim});
}

const DLTensor* DeviceTensors::output(const std::string& name, DType dtype, const Extents& shape) {
  return tensors_.output(name, dtype, shape);
}

// The first word comes from the host, and each copy on the device doubles what is there.
const DLTensor* DeviceTensors::ones(const std::string& name, DType dtype, const Extents& shape) {
  const std::uint32_t word = dtype == DType::kFloat32   ? std::bit_cast<std::uint32_t>(1.0F)
                             : dtype == DType::kFloat16 ? 0x3c00'3c00
                                                        : 0x3f80'3f80;
  const OwnedTensor& tensor = tensors_.add_input(name, to_dlpack(dtype), shape);
  auto* const data = static_cast<char*>(tensor.view().data);
  Device& device = tensors_.device();
  device.copy(data, &word, std::min(sizeof word, tensor.bytes()), nullptr);
  for (std::size_t done = sizeof word; done < tensor.bytes(); done *= 2)
    device.copy(data + done, data, std::min(done, tensor.bytes() - done), nullptr);
  device.synchronize(nullptr);
  return &tensor.view();
}

NamedTensors::Extents DeviceTensors::integers_in(const Tensor& tensor) {
  const auto download = [&]<class T>(std::vector<T> elements) {
    tensors_.device().copy(elements.data(), tensor.data(), elements.size() * sizeof(T), nullptr);
    tensors_.device().synchronize(nullptr);
    return Extents(elements.begin(), elements.end());
  };
  return tensor.dtype() == DType::kInt64 ? download(Extents(tensor.elements()))
                                         : download(std::vector<std::int32_t>(tensor.elements()));
}

Descriptions::Descriptions(std::span<const RandomInput> inputs) {
  for (const RandomInput& input : inputs) output(input.name, input.dtype, input.shape);
}

const DLTensor* Descriptions::input(const std::string& name) {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second.view : nullptr;
}

const DLTensor* Descriptions::output(const std::string& name, DType dtype, const Extents& shape) {
  Description& tensor = tensors_[name];
  tensor.shape = shape;
  tensor.view = {nullptr,
                 {kDLCPU, 0},
                 static_cast<int>(shape.size()),
                 to_dlpack(dtype),
                 tensor.shape.data(),
                 nullptr,
                 0};
  return &tensor.view;
}

}  // namespace kiln::runtime
