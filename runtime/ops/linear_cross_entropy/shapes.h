#pragma once

#include <array>
#include <cstdint>

#include "kiln/losses.h"
#include "runtime/core/runtime.h"
#include "runtime/core/tensor.h"
#include "templates/ops/linear_cross_entropy/arguments.h"

namespace kiln::runtime {

// A tensor with a row for each class at each of a classifier's positions.
struct ClassRows {
  std::byte* data = nullptr;
  int element_bytes = 0;
  std::int64_t class_stride = 0;
  std::int64_t position_stride = 0;

  void* at(std::int64_t first_class, std::int64_t position) const {
    return data == nullptr
               ? nullptr
               : data + (first_class * class_stride + position * position_stride) * element_bytes;
  }
};

// How the dimensions of linear cross entropy's input, classifier and target fit together.
// templates/ops/linear_cross_entropy/arguments.h says what rows, slots and positions are.
class LinearShapes {
 public:
  explicit LinearShapes(const kiln_linear_cross_entropy_args& args)
      : LinearShapes({"input", args.input}, {"linear_weight", args.linear_weight}, args.target,
                     args.shift) {}

  struct Named {
    const char* name;
    const DLTensor* tensor;
  };
  LinearShapes(Named given_input, Named given_classifier, const DLTensor* target,
               std::int64_t given_shift);
  LinearShapes(const LinearShapes&) = delete;
  LinearShapes& operator=(const LinearShapes&) = delete;
  ~LinearShapes() = default;

  Shape row_shape() const { return input.shape().first(input.rank() - 1); }
  Shape slot_shape() const { return Shape(extents_).first(slot_rank_); }
  std::int64_t classes() const { return classifier.shape().front(); }

  // The target without what `shift` passes over, and with any dimension for classes last.
  const DLTensor* shifted_target() const { return target_.shape != nullptr ? &target_ : nullptr; }

  // For a tensor that is absent, or shaped as the classifier is, with or without its features.
  ClassRows class_rows(const Tensor& tensor, bool has_features) const;

  // Whether the classifier has the type and the alignment that the GEMMs take.
  bool gemms_can_read_classifier() const;

  // Whether cuBLAS can write this gradient of the classifier, if it is present, with no sums
  // between.
  bool blas_can_write(const Tensor& gradient, bool accumulates) const;

  // Describes the input, and its gradient if that is present.
  void bind_rows(const Tensor& grad_input, device::LinearArguments& arguments) const;

  const Tensor input;
  const Tensor classifier;
  std::int64_t rows = 0;
  std::int64_t slots = 0;
  std::int64_t positions = 1;
  std::int64_t sequence = 1;
  std::int64_t shift = 0;  // At most the sequence.

 private:
  Shape position_shape() const { return classifier.shape().subspan(1, classifier.rank() - 2); }
  void find_slots(std::int64_t given_shift);
  void view_target(const DLTensor& given);

  std::size_t slot_rank_ = 0;
  std::array<std::int64_t, Tensor::kMaxRank> extents_;  // Of the slots, and then the classes.
  std::array<std::int64_t, Tensor::kMaxRank> target_strides_;
  DLTensor target_{};
};

// What a manifest records of the call, for another that is made of it.
ManifestEntry linear_cross_entropy_entry(const Runtime& runtime,
                                         const kiln_linear_cross_entropy_args& args,
                                         const kiln_call& call, bool backward);

}  // namespace kiln::runtime
