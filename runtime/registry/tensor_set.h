#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/core/tensor.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

// A contiguous tensor that owns its memory, which starts uninitialised.
class OwnedTensor {
 public:
  OwnedTensor(Device& device, DLDataType dtype, std::vector<std::int64_t> shape,
              std::size_t skipped_bytes = 0);

  const DLTensor& view() const { return view_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::size_t bytes() const { return bytes_; }

 private:
  std::vector<std::int64_t> shape_;
  std::size_t bytes_;
  Buffer memory_;
  DLTensor view_;
};

// The tensors of a call, by the names of its arguments.
class TensorSet {
 public:
  explicit TensorSet(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  const OwnedTensor& add_input(const std::string& name, DLDataType dtype,
                               const std::vector<std::int64_t>& shape,
                               std::size_t skipped_bytes = 0);

  // Makes the output unless an earlier call has.
  const DLTensor* output(const std::string& name, DType dtype,
                         const std::vector<std::int64_t>& shape);

  // Null if there is no such input.
  const DLTensor* input(std::string_view name) const;

  // Turns the outputs with these names into inputs, for a later call, and drops the others.
  void reuse_outputs(const std::vector<std::string>& names);

  using Tensors = std::map<std::string, OwnedTensor, std::less<>>;
  const Tensors& inputs() const { return inputs_; }
  const Tensors& outputs() const { return outputs_; }

 private:
  Device& device_;
  Tensors inputs_;
  Tensors outputs_;
};

}  // namespace kiln::runtime
