#include "runtime/ops/linear_cross_entropy/shapes.h"

#include <algorithm>
#include <limits>

#include "codegen/ops/linear_cross_entropy/problem.h"
#include "runtime/ops/cross_entropy/loss_call.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {

LinearShapes::LinearShapes(Named given_input, Named given_classifier, const DLTensor* target,
                           std::int64_t given_shift)
    : input(given_input.name, given_input.tensor, kFloats),
      classifier(given_classifier.name, given_classifier.tensor,
                 input ? DTypes{input.dtype(), DType::kFloat32} : kFloats) {
  if (!input || !classifier) reject("{} and {} must be given", input.name(), classifier.name());
  if (input.rank() == 0 || input.width() < 1 ||
      input.width() > codegen::LinearCrossEntropyProblem::kMaxFeatures) {
    input.reject_shape("end in a dimension of 1 to 2^24 features");
  }
  if (classifier.rank() < 2 || classifier.width() != input.width() || classifier.elements() == 0 ||
      classes() > codegen::CrossEntropyProblem::kMaxClasses) {
    classifier.reject_shape(fmt::format(
        "start with 1 to 2^30 classes, end with the input's {} features and not be empty",
        input.width()));
  }
  if (input.rank() + classifier.rank() - 2 > Tensor::kMaxRank)
    reject("the logits would have more than {} dimensions", Tensor::kMaxRank);
  input.require_contiguous_rows();
  rows = count_rows(input, row_shape());
  positions = count_rows(classifier, position_shape());
  if (rows * positions > std::numeric_limits<std::int32_t>::max())
    reject("{} rows at {} positions make 2^31 predictions or more", rows, positions);
  find_slots(given_shift);
  if (target != nullptr) view_target(*target);
}

void LinearShapes::find_slots(std::int64_t given_shift) {
  const auto end =
      std::ranges::copy(position_shape(), std::ranges::copy(row_shape(), extents_.begin()).out).out;
  *end = classes();
  slot_rank_ = end - extents_.begin();
  slots = rows * positions;
  if (given_shift == 0) return;
  if (given_shift < 0 || row_shape().empty())
    reject("shift is {}, but must be at least 0, and needs a leading dimension to shift along",
           given_shift);
  if (rows == 0 && row_shape().back() == 0) return;
  sequence = row_shape().back();
  shift = std::min(given_shift, sequence);
  extents_[row_shape().size() - 1] -= shift;
  slots = slots / sequence * (sequence - shift);
}

void LinearShapes::view_target(const DLTensor& given) {
  const Tensor target("target", &given, kTargets);
  const std::size_t leading = row_shape().size();
  const bool has_classes = is_float(target.dtype());
  std::array<std::int64_t, Tensor::kMaxRank> wanted;
  auto end = std::ranges::copy(row_shape(), wanted.begin()).out;
  if (has_classes) *end++ = classes();
  end = std::ranges::copy(position_shape(), end).out;
  if (const Shape shape(wanted.begin(), end); !std::ranges::equal(target.shape(), shape)) {
    target.reject_shape(
        fmt::format("have shape {}{}", text_of(shape),
                    has_classes ? " to hold probabilities; class indices are int32 or int64" : ""));
  }

  for (int dim = 0; dim < target.rank(); ++dim) target_strides_[dim] = target.stride(dim);
  const auto strides = std::span(target_strides_).first(target.rank()).subspan(leading);
  if (has_classes) std::ranges::rotate(strides, strides.begin() + 1);
  target_ = given;
  target_.shape = extents_.data();
  target_.strides = target_strides_.data();
  if (shift != 0 && slots != 0)
    target_.byte_offset += shift * target_strides_[leading - 1] * size_of(target.dtype());
}

ClassRows LinearShapes::class_rows(const Tensor& tensor, bool has_features) const {
  if (!tensor) return {};
  tensor.require_shape(has_features ? classifier.shape()
                                    : classifier.shape().first(classifier.rank() - 1));
  if (has_features) tensor.require_contiguous_rows();
  ClassRows result{tensor.data<std::byte>(), size_of(tensor.dtype()), tensor.stride(0)};
  std::int64_t inner = 1;
  for (int dim = classifier.rank() - 2; dim >= 1; --dim) {
    if (tensor.shape()[dim] == 1) continue;
    if (inner == 1) result.position_stride = tensor.stride(dim);
    if (tensor.stride(dim) != inner * result.position_stride)
      tensor.reject_strides("have one stride through all its positions");
    inner *= tensor.shape()[dim];
  }
  return result;
}

bool LinearShapes::gemms_can_read_classifier() const {
  const ClassRows all = class_rows(classifier, /*has_features=*/true);
  const std::uintptr_t offsets = reinterpret_cast<std::uintptr_t>(all.data) |
                                 (all.class_stride | all.position_stride) * all.element_bytes;
  return classifier.dtype() == input.dtype() && offsets % device::kWidestAccess == 0 &&
         all.class_stride >= input.width();
}

// One in fp16 has a scale to undo, which only the device knows.
bool LinearShapes::blas_can_write(const Tensor& gradient, bool accumulates) const {
  return !gradient || (input.dtype() != DType::kFloat16 && gradient.stride(0) >= input.width() &&
                       (!accumulates || gradient.dtype() == DType::kFloat32));
}

void LinearShapes::bind_rows(const Tensor& grad_input, device::LinearArguments& arguments) const {
  RowLayout layout(row_shape());
  layout.add(input, arguments.input);
  if (grad_input) {
    grad_input.require_shape(input.shape());
    grad_input.require_contiguous_rows();
    layout.add(grad_input, arguments.grad_input);
  }
  arguments.rows = layout.finish();
  arguments.features = static_cast<int>(input.width());
  arguments.sequence = sequence;
  arguments.shift = shift;
  arguments.positions = positions;
}

}  // namespace kiln::runtime
