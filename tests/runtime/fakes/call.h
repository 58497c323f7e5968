#pragma once

#include <cstdint>

#include "kiln.hpp"

namespace kiln::test {

// A cross entropy for a driver that runs nothing, so its tensors are mere addresses.
class FakeCall {
 public:
  struct Shape {
    std::int64_t rows = 2048;
    std::int64_t classes = 64;
    int gpu = 0;
    bool grad = false;
    std::uintptr_t offset = 0;  // Of the logits from an aligned address, in bytes.
  };

  explicit FakeCall(const Shape& shape)
      : logits_(address(1, shape.offset), gpu(shape.gpu), kBFloat16, {shape.rows, shape.classes}),
        grad_(address(2), gpu(shape.gpu), kBFloat16, {shape.rows, shape.classes}),
        target_(address(3), gpu(shape.gpu), kInt64, {shape.rows}),
        loss_(address(4), gpu(shape.gpu), kFloat32, {shape.rows}),
        with_grad_(shape.grad) {}

  void operator()(Runtime& runtime, const Call& call = {}) const {
    runtime.cross_entropy({.logits = logits_,
                           .target = target_,
                           .reduction = Reduction::kNone,
                           .loss = loss_,
                           .grad_logits = with_grad_ ? TensorRef(grad_) : TensorRef()},
                          call);
  }

  // KILN_OK, or the status that it throws.
  kiln_status status_on(Runtime& runtime) const {
    try {
      (*this)(runtime);
      return KILN_OK;
    } catch (const Error& error) {
      return error.status();
    }
  }

 private:
  static void* address(std::uintptr_t region, std::uintptr_t offset = 0) {
    return reinterpret_cast<void*>((region << 40) + offset);
  }

  Tensor logits_;
  Tensor grad_;
  Tensor target_;
  Tensor loss_;
  bool with_grad_;
};

}  // namespace kiln::test
