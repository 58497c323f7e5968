#include "runtime/ops/jagged/request.h"

#include <span>

#include "runtime/ops/reject.h"

namespace kiln::runtime {

Axes checked_axes(const kiln_dims& dims, int rank) {
  if (dims.count > 0 && dims.items == nullptr) reject("dims has a count, but its items are null");
  Axes axes;
  for (const std::int64_t dim : std::span(dims.items, dims.count)) {
    if (dim < -rank || dim >= rank)
      reject("dims has {}, but the tensors have {} dimensions", dim, rank);
    const std::int64_t axis = dim < 0 ? dim + rank : dim;
    if (axes[axis]) reject("dims has axis {} twice", axis);
    axes.set(axis);
  }
  return axes;
}

Number checked_number(const char* name, const kiln_number& given, Number absent) {
  if (given.real != nullptr && given.integer != nullptr)
    reject("{} is given both as a real and as an integer, but must be one of them", name);
  if (given.real != nullptr) return *given.real;
  return given.integer != nullptr ? Number(*given.integer) : absent;
}

}  // namespace kiln::runtime
