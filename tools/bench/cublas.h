// cuBLAS, as a baseline.
#pragma once

#include <span>

#include "runtime/registry/operator.h"
#include "tools/bench/gpu.h"

namespace kiln::bench {

// The GEMMs one after another, on random data. Sizes are rounded up to multiples of 64, which
// cuBLAS needs to be at its best. Throws KILN_UNAVAILABLE if it is not installed.
Work cublas_gemms(runtime::Executor& executor, std::span<const runtime::BareGemm> gemms);

}  // namespace kiln::bench
