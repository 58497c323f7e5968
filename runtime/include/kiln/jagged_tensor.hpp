// The view of a jagged tensor, and the views of it that need no kernel.
#ifndef KILN_JAGGED_TENSOR_HPP_
#define KILN_JAGGED_TENSOR_HPP_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/arguments.hpp"
#include "kiln/jagged.h"

namespace kiln {

// As kiln_jagged_tensor. It copies the descriptions of its parts, and owns none of their memory.
// Axes are those of the logical shape, and negative ones count from the end. Methods throw Error.
class JaggedTensor {
 public:
  using Shape = std::vector<std::int64_t>;

  // Stands for the extent of the ragged axis in a shape.
  static constexpr std::int64_t kRagged = -1;

  JaggedTensor(TensorRef values, TensorRef offsets, TensorRef lengths = {}, int ragged_dim = 1)
      : JaggedTensor(
            Layout(values), Layout(offsets).tensor(),
            lengths.get() != nullptr ? std::optional(Layout(lengths).tensor()) : std::nullopt,
            ragged_dim) {}

  const Tensor& values() const { return values_; }
  const Tensor& offsets() const { return offsets_; }
  const std::optional<Tensor>& lengths() const { return lengths_; }
  int ragged_dim() const { return ragged_dim_; }
  int rank() const { return values_.dlpack().ndim + 1; }
  std::int64_t segments() const { return offsets_.dlpack().shape[0] - 1; }

  Shape shape() const {
    Shape shape = Layout(values_).shape;
    shape.insert(shape.begin(), segments());
    shape[ragged_dim_] = kRagged;
    return shape;
  }

  // The same structure over other values, such as an output's.
  JaggedTensor with_values(TensorRef values) const { return with(Layout(values), ragged_dim_); }

  JaggedTensor permute(const std::vector<int>& dims) const {
    std::vector<int> order;
    order.reserve(dims.size());
    for (const int dim : dims) order.push_back(axis_of(dim, rank()));
    require(std::ranges::is_permutation(order, all_axes()), "permute needs each axis once");
    require(order[0] == 0, "the batch axis cannot move");
    const Layout before(values_);
    Layout after = before;
    for (int axis = 1; axis < rank(); ++axis) {
      after.shape[axis - 1] = before.shape[order[axis] - 1];
      after.strides[axis - 1] = before.strides[order[axis] - 1];
    }
    return with(after, static_cast<int>(std::ranges::find(order, ragged_dim_) - order.begin()));
  }

  JaggedTensor transpose(int first, int second) const {
    std::vector<int> order = all_axes();
    std::swap(order[axis_of(first, rank())], order[axis_of(second, rank())]);
    return permute(order);
  }

  JaggedTensor unsqueeze(int dim) const {
    const int axis = axis_of(dim, rank() + 1);
    require(axis > 0, "the batch axis cannot move");
    Layout layout(values_);
    layout.shape.insert(layout.shape.begin() + axis - 1, 1);
    layout.strides.insert(layout.strides.begin() + axis - 1, 1);
    return with(layout, ragged_dim_ + (axis <= ragged_dim_ ? 1 : 0));
  }

  JaggedTensor squeeze(int dim) const {
    return shape()[regular_axis(dim)] == 1 ? select(dim, 0) : *this;
  }

  // Along a regular axis. A negative index counts from the end.
  JaggedTensor select(int dim, std::int64_t index) const {
    const int axis = regular_axis(dim);
    Layout layout(values_);
    layout.narrow(axis - 1, index < 0 ? index + layout.shape[axis - 1] : index, 1);
    layout.shape.erase(layout.shape.begin() + axis - 1);
    layout.strides.erase(layout.strides.begin() + axis - 1);
    return with(layout, ragged_dim_ - (axis < ragged_dim_ ? 1 : 0));
  }

  // Along a regular axis or the batch. The other segments' rows then become holes.
  JaggedTensor narrow(int dim, std::int64_t start, std::int64_t length) const {
    if (axis_of(dim, rank()) != 0)
      return with(Layout(values_).narrow(regular_axis(dim) - 1, start, length), ragged_dim_);
    require(length >= 0 && length <= segments(), "a slice must lie within its axis");
    JaggedTensor part = *this;
    part.offsets_ = Layout(offsets_).narrow(0, start, length + 1).tensor();
    if (lengths_) part.lengths_ = Layout(*lengths_).narrow(0, start, length).tensor();
    return part;
  }

  // Repeats a regular axis of extent 1.
  JaggedTensor expand(int dim, std::int64_t extent) const {
    const int place = regular_axis(dim) - 1;
    Layout layout(values_);
    require(layout.shape[place] == 1 && extent >= 0, "only an axis of extent 1 can expand");
    layout.shape[place] = extent;
    layout.strides[place] = 0;
    return with(layout, ragged_dim_);
  }

  // Merges a run of regular axes whose strides allow it.
  JaggedTensor flatten(int first, int last) const {
    const int begin = regular_axis(first) - 1;
    const int end = regular_axis(last);
    require(begin < end && (ragged_dim_ <= begin || ragged_dim_ > end),
            "flatten needs a run of regular axes");
    Layout layout(values_);
    std::int64_t extent = 1;
    std::int64_t stride = 1;
    for (int place = end - 1; place >= begin; --place) {
      if (extent == 1) stride = layout.strides[place];
      require(layout.shape[place] <= 1 || extent == 0 || layout.strides[place] == stride * extent,
              "the strides do not allow these axes to merge");
      extent *= layout.shape[place];
    }
    return regrouped(layout, begin, end, {extent}, stride);
  }

  JaggedTensor unflatten(int dim, const Shape& extents) const {
    const int place = regular_axis(dim) - 1;
    const Layout layout(values_);
    std::int64_t product = 1;
    for (const std::int64_t extent : extents) {
      require(extent >= 0 && !__builtin_mul_overflow(product, extent, &product),
              "unflatten is given an impossible extent");
    }
    require(product == layout.shape[place],
            "unflatten's extents must multiply to that of the axis");
    return regrouped(layout, place, place + 1, extents, layout.strides[place]);
  }

  // Some of the packed rows as a dense tensor: one segment, for a caller who knows its offsets.
  Tensor rows(std::int64_t first, std::int64_t count) const {
    return Layout(values_).narrow(ragged_dim_ - 1, first, count).tensor();
  }

  kiln_jagged_tensor get() const {
    return {&values_.dlpack(), &offsets_.dlpack(), lengths_ ? &lengths_->dlpack() : nullptr,
            ragged_dim_};
  }

 private:
  static void require(bool holds, const char* rule) {
    if (!holds) throw Error(KILN_INVALID_ARGUMENT, std::string("JaggedTensor: ") + rule);
  }

  // A tensor's description, with its strides written out.
  struct Layout {
    explicit Layout(TensorRef given) {
      require(given.get() != nullptr, "values and offsets must be given");
      view = *given.get();
      shape.assign(view.shape, view.shape + view.ndim);
      strides.assign(view.ndim, 1);
      for (int i = view.ndim - 1; i > 0; --i) strides[i - 1] = strides[i] * shape[i];
      if (view.strides != nullptr) strides.assign(view.strides, view.strides + view.ndim);
    }

    Layout& narrow(int place, std::int64_t start, std::int64_t length) {
      require(start >= 0 && length >= 0 && start <= shape[place] - length,
              "a slice must lie within its axis");
      view.byte_offset += start * strides[place] * (view.dtype.bits / 8);
      shape[place] = length;
      return *this;
    }

    Tensor tensor() const {
      const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset;
      return {reinterpret_cast<void*>(address), view.device, view.dtype, shape, strides};
    }

    DLTensor view{};
    Shape shape;
    Shape strides;
  };

  JaggedTensor(const Layout& values, Tensor offsets, std::optional<Tensor> lengths, int ragged_dim)
      : values_(values.tensor()),
        offsets_(std::move(offsets)),
        lengths_(std::move(lengths)),
        ragged_dim_(ragged_dim) {
    require(offsets_.dlpack().ndim == 1 && segments() >= 0,
            "offsets must have one dimension, and an element");
    require(
        !lengths_ || (lengths_->dlpack().ndim == 1 && lengths_->dlpack().shape[0] == segments()),
        "lengths must have one element fewer than offsets");
    require(ragged_dim >= 1 && ragged_dim < rank(), "ragged_dim must be an axis after the batch");
  }

  JaggedTensor with(const Layout& values, int ragged_dim) const {
    return {values, offsets_, lengths_, ragged_dim};
  }

  // Replaces the dimensions from `begin` to before `end` with ones that follow each other in
  // memory.
  JaggedTensor regrouped(Layout layout, int begin, int end, const Shape& extents,
                         std::int64_t stride) const {
    layout.shape.erase(layout.shape.begin() + begin, layout.shape.begin() + end);
    layout.strides.erase(layout.strides.begin() + begin, layout.strides.begin() + end);
    for (std::size_t i = extents.size(); i-- > 0; stride *= extents[i]) {
      layout.shape.insert(layout.shape.begin() + begin, extents[i]);
      layout.strides.insert(layout.strides.begin() + begin, stride);
    }
    const int added = static_cast<int>(extents.size()) - (end - begin);
    return with(layout, ragged_dim_ + (end < ragged_dim_ ? added : 0));
  }

  std::vector<int> all_axes() const {
    std::vector<int> axes(rank());
    std::iota(axes.begin(), axes.end(), 0);
    return axes;
  }

  static int axis_of(int dim, int rank) {
    require(dim >= -rank && dim < rank, "there is no such axis");
    return dim < 0 ? dim + rank : dim;
  }

  int regular_axis(int dim) const {
    const int axis = axis_of(dim, rank());
    require(axis != 0 && axis != ragged_dim_,
            "this needs a regular axis, not the batch or the ragged one");
    return axis;
  }

  Tensor values_;
  Tensor offsets_;
  std::optional<Tensor> lengths_;
  int ragged_dim_;
};

// An argument that is jagged, dense or absent. It refers to its tensor, so it takes no temporary.
class JaggedRef {
 public:
  JaggedRef() = default;
  JaggedRef(const kiln_jagged_tensor& tensor) : tensor_(tensor) {}
  JaggedRef(const JaggedTensor& tensor) : tensor_(tensor.get()) {}
  JaggedRef(const DLTensor& dense) : tensor_{&dense, nullptr, nullptr, 0} {}
  JaggedRef(const Tensor& dense) : JaggedRef(dense.dlpack()) {}
  JaggedRef(const JaggedTensor&&) = delete;
  JaggedRef(const DLTensor&&) = delete;
  JaggedRef(const Tensor&&) = delete;

  const kiln_jagged_tensor& get() const { return tensor_; }

 private:
  kiln_jagged_tensor tensor_{};
};

}  // namespace kiln

#endif  // KILN_JAGGED_TENSOR_HPP_
