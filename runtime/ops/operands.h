#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "runtime/ops/tensor.h"

namespace kiln::runtime {

// The rules that hold between the tensors of one call: they have data, they share a device, and no
// output overlaps itself or anything else. Absent tensors are passed over.
class Operands {
 public:
  // The first input decides the device.
  void read(std::initializer_list<const Tensor*> inputs);

  // `output` may also be exactly the view that `in_place_of` is.
  void write(const Tensor& output, const Tensor* in_place_of = nullptr);
  void write_contiguous(std::initializer_list<const Tensor*> outputs);

  // Refuses a workspace that overlaps any tensor so far.
  void check_workspace(const void* workspace, std::size_t bytes) const;

  DLDevice device() const { return tensors_.front()->device(); }

 private:
  static constexpr std::size_t kMaxTensors = 32;

  void add(const Tensor& tensor);

  std::array<const Tensor*, kMaxTensors> tensors_;
  std::size_t count_ = 0;
};

}  // namespace kiln::runtime
