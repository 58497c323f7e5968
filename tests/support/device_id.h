#pragma once

#include <dlpack/dlpack.h>

namespace kiln::test {

// Where this test program runs its kernels. kernel_test.bzl links one definition or the other.
DLDevice device_id();

}  // namespace kiln::test
