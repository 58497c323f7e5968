#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "runtime/core/tensor.h"

namespace kiln::runtime {

// The rules that hold between the tensors of one call: they have data, they share a device, and no
// output overlaps itself or anything else. Absent tensors are passed over.
class Operands {
 public:
  // The first input decides the device.
  template <class... Tensors>
  void read(const Tensors&... inputs) {
    ((inputs ? add(inputs) : void()), ...);
  }

  // `output` may also be exactly the view that `in_place_of` is.
  void write(const Tensor& output, const Tensor* in_place_of = nullptr) {
    if (output) add_output(output, in_place_of);
  }

  template <class... Tensors>
  void write_contiguous(const Tensors&... outputs) {
    ((outputs ? (outputs.require_contiguous(), write(outputs)) : void()), ...);
  }

  // Refuses a workspace that overlaps any tensor so far.
  void check_workspace(const void* workspace, std::size_t bytes) const;

  DLDevice device() const { return tensors_.front()->device(); }

 private:
  static constexpr std::size_t kMaxTensors = 64;

  void add(const Tensor& tensor);
  void add_output(const Tensor& output, const Tensor* in_place_of);

  std::array<const Tensor*, kMaxTensors> tensors_;
  std::size_t count_ = 0;
};

}  // namespace kiln::runtime
