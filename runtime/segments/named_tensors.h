#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/registry/operator.h"

namespace kiln::runtime {

// Where a call's tensors come from: a file's, or mere descriptions for a plan.
class NamedTensors {
 public:
  using Extents = std::vector<std::int64_t>;

  virtual ~NamedTensors() = default;

  // Null if there is none.
  virtual const DLTensor* input(const std::string& name) = 0;
  virtual const DLTensor* output(const std::string& name, DType dtype, const Extents& shape) = 0;

  // A tensor of floats that are all 1, which is no output.
  virtual const DLTensor* ones(const std::string& name, DType dtype, const Extents& shape) = 0;

  // The elements of an input of integers, which waits for its device.
  virtual Extents integers_in(const Tensor& tensor) = 0;

  // Null if `model` is.
  const DLTensor* output_like(const std::string& name, const DLTensor* model);

  // The input grad_output, or else ones of this type in the shape of `out`.
  const DLTensor* upstream_of(const DLTensor& out, DType dtype);
};

class DeviceTensors : public NamedTensors {
 public:
  explicit DeviceTensors(TensorSet& tensors) : tensors_(tensors) {}

  const DLTensor* input(const std::string& name) override { return tensors_.input(name); }
  const DLTensor* output(const std::string& name, DType dtype, const Extents& shape) override;
  const DLTensor* ones(const std::string& name, DType dtype, const Extents& shape) override;
  Extents integers_in(const Tensor& tensor) override;

 private:
  TensorSet& tensors_;
};

// Tensors with no memory, which are all that a plan needs.
class Descriptions : public NamedTensors {
 public:
  explicit Descriptions(std::span<const RandomInput> inputs);

  const DLTensor* input(const std::string& name) override;
  const DLTensor* output(const std::string& name, DType dtype, const Extents& shape) final;
  const DLTensor* ones(const std::string& name, DType dtype, const Extents& shape) override {
    return output(name, dtype, shape);
  }
  Extents integers_in(const Tensor& /*tensor*/) override { return {0, 2}; }

 private:
  struct Description {
    Extents shape;
    DLTensor view;
  };

  std::map<std::string, Description> tensors_;
};

}  // namespace kiln::runtime
