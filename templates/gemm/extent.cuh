// Reads an Extent. Its count may come from the previous kernel, so call pdl_wait() first.
#pragma once

#include "templates/common/numeric.cuh"
#include "templates/gemm/arguments.h"

namespace kiln::device {

KILN_DEVICE int size_of(const Extent& extent) {
  return extent.count == nullptr ? extent.most
                                 : max(0, min(*extent.count - extent.first, extent.most));
}

// Whether nothing of the count lies beyond this extent.
KILN_DEVICE bool reaches_count(const Extent& extent) {
  return extent.count == nullptr || *extent.count - extent.first <= extent.most;
}

}  // namespace kiln::device
