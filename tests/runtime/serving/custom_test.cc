// Users' own operators through the C++ API. The Python tests have the rest.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "kiln.hpp"
#include "runtime/support/parallel.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

using testing::AnyOf;
using testing::Each;

void register_fill(Runtime& runtime, int extra) {
  constexpr const char* kDeclaration = R"({
    "version": 1, "name": "fill", "arguments": ["x", "y", "k"], "grid": 1, "block": 4, "example": {"k": 0},
    "fields": [{"name": "x", "type": "fp32", "shape": [4]}, {"name": "k", "type": "int32"},
               {"name": "y", "type": "fp32", "shape": [4], "use": "output"}]})";
  const std::string source = fmt::format(
      "__global__ void fill(const float* x, float* y, int k) {{ y[threadIdx.x] = *x * k + {}; }}",
      extra);
  EXPECT_EQ(register_operator(runtime, kDeclaration, {{"./kernel.cu", source}}), "fill");
}

std::vector<double> fill(Runtime& runtime) {
  const GuardedTensor x(codegen::DType::kFloat32, {4}, {2, 0, 0, 0});
  const GuardedTensor y(codegen::DType::kFloat32, {4});
  custom(runtime, {.op = "fill",
                   .inputs = {{"x", *TensorRef(x).get()}, {"k", 10}},
                   .outputs = {{"y", *TensorRef(y).get()}}});
  return y.values();
}

using Custom = KernelTest;

TEST_F(Custom, AnOperatorCanBeReplacedAmidItsCalls) {
  Runtime runtime = make_runtime();
  register_fill(runtime, 1);
  runtime::parallel_for(4, 4, [&](std::size_t thread) {
    if (thread == 0) register_fill(runtime, 2);
    for (int call = 0; call < 20; ++call) EXPECT_THAT(fill(runtime), AnyOf(Each(21), Each(22)));
  });
  EXPECT_THAT(fill(runtime), Each(22));
}

}  // namespace
}  // namespace kiln::test
