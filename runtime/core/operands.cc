#include "runtime/core/operands.h"

#include <cstdlib>
#include <numeric>
#include <span>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

// A tensor's bytes lie in runs of `length`, each starting a multiple of `period` from the first.
struct Runs {
  std::int64_t length;
  std::int64_t period = 0;

  explicit Runs(const Tensor& tensor) : length(size_of(tensor.dtype())) {
    for (int dim = tensor.rank() - 1; dim >= 0; --dim) {
      if (tensor.shape()[dim] == 1) continue;
      const std::int64_t step = std::abs(tensor.stride(dim)) * size_of(tensor.dtype());
      if (step == length) {
        length *= tensor.shape()[dim];
      } else {
        period = std::gcd(period, step);
      }
    }
  }
};

// False is certain. It tells apart views that interleave, such as two column ranges of a matrix.
bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.end_address() <= b.lowest_address() || b.end_address() <= a.lowest_address()) return false;
  const Runs first(a);
  const Runs second(b);
  const std::int64_t period = std::gcd(first.period, second.period);
  if (period == 0) return true;
  const auto distance = static_cast<std::int64_t>(b.lowest_address() - a.lowest_address());
  const std::int64_t phase = (distance % period + period) % period;
  return phase < first.length || phase + second.length > period;
}

// Each dimension must step over all those with a shorter or equal stride.
bool may_overlap_itself(const Tensor& tensor) {
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (tensor.shape()[dim] <= 1) continue;
    const std::int64_t step = std::abs(tensor.stride(dim));
    std::int64_t reach = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      if (other == dim || tensor.shape()[other] <= 1) continue;
      const std::int64_t other_step = std::abs(tensor.stride(other));
      if (other_step <= step) reach += other_step * (tensor.shape()[other] - 1);
    }
    if (reach >= step) return true;
  }
  return false;
}

}  // namespace

void Operands::add(const Tensor& tensor) {
  tensors_.at(count_++) = &tensor;
  const DLDevice here = tensor.device();
  if (here.device_type != device().device_type || here.device_id != device().device_id) {
    reject("{} is on {}, but must be on {} with {}", tensor.name(), text_of(here),
           text_of(device()), tensors_.front()->name());
  }
  if (tensor.elements() == 0) return;
  if (tensor.data() == nullptr) reject("{} has elements, but its data is null", tensor.name());
  const int size = size_of(tensor.dtype());
  if ((reinterpret_cast<std::uintptr_t>(tensor.data()) & (size - 1)) != 0) {
    reject("{} starts at {}, but must start at a multiple of its element's {} bytes", tensor.name(),
           tensor.data(), size);
  }
}

void Operands::add_output(const Tensor& output, const Tensor* in_place_of) {
  const std::span earlier(tensors_.data(), count_);
  add(output);
  if (output.elements() == 0) return;
  if (!output.is_contiguous() && may_overlap_itself(output))
    output.reject_strides("give each element a place of its own");
  for (const Tensor* other : earlier) {
    if (!may_overlap(output, *other) || (other == in_place_of && output.is_same_view(*other)))
      continue;
    reject("{} overlaps {}, but must {}be separate from it", output.name(), other->name(),
           other == in_place_of ? "be exactly the same view or " : "");
  }
}

void Operands::check_workspace(const void* workspace, std::size_t bytes) const {
  const auto start = reinterpret_cast<std::uintptr_t>(workspace);
  for (const Tensor* tensor : std::span(tensors_.data(), count_)) {
    if (start < tensor->end_address() && tensor->lowest_address() < start + bytes) {
      reject("the workspace overlaps {}, but must be separate from it", tensor->name());
    }
  }
}

}  // namespace kiln::runtime
