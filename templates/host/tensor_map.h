// What a TensorMap holds on the host. The emulator and its kernels both compile this file.
#pragma once

#include "templates/common/matrix.h"

namespace kiln::device::host {

struct alignas(TensorMap) BoxedTensor {
  const void* data;
  MatrixGrid::Axis axes[kMaxMapAxes];
  int box_rows;
};

}  // namespace kiln::device::host
