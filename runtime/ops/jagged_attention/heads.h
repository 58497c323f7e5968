#pragma once

#include <cstdint>

#include "runtime/segments/grids.h"

namespace kiln::runtime {

// An argument of attention, or an absent one: a vector or a number for each head of each row.
class Heads {
 public:
  enum class Holds : std::uint8_t { kVectors, kNumbers, kPages };

  Heads() = default;

  // `types` are those that it may have.
  Heads(const char* name, const kiln_jagged_tensor& given, DTypes types,
        Holds holds = Holds::kVectors);

  explicit operator bool() const { return static_cast<bool>(tensor_); }
  const JaggedTensor& tensor() const { return tensor_; }
  const Tensor& values() const { return tensor_.values(); }

  // Its data is null if the tensor is absent. Pages are its batch.
  const device::MatrixGrid& grid() const { return grid_; }
  int heads() const { return grid_.heads.extent; }
  int width() const { return grid_.columns.extent; }

  // These two pass if it is absent. This one asks for an axis of heads if `model` has one.
  void require_axes_of(const Heads& model) const;

  // The rows and the heads of `model`, with this many elements in a vector.
  void require_like(const Heads& model, int width) const;

 private:
  JaggedTensor tensor_ = {"", {}};
  device::MatrixGrid grid_ = {};
  bool has_heads_ = false;
};

}  // namespace kiln::runtime
