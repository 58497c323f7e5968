#include "tools/tuner/agreement.h"

#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/kernel_test.h"
#include "tests/support/numbers.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using Values = std::vector<double>;

runtime::Buffer upload(DType dtype, const Values& values) {
  runtime::Device& device = executor().device();
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i)
    encode(dtype, values[i], &bytes[i * size_of(dtype)]);
  runtime::Buffer buffer = device.allocate(bytes.size());
  device.copy(buffer.get(), bytes.data(), bytes.size(), nullptr);
  device.synchronize(nullptr);
  return buffer;
}

std::string difference(DType dtype, const Values& expected, const Values& actual,
                       bool in_full = true) {
  return tuner::find_disagreement(
             executor().device(),
             {dtype, expected.size(), upload(dtype, expected).get(), upload(dtype, actual).get()},
             in_full)
      .value_or("");
}

using Agreement = KernelTest;

TEST_F(Agreement, RoundingPassesAndMoreDoesNot) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    const Values expected = {1, -2, NAN, INFINITY, 0};
    const double step = 2 * rounding_error(dtype, 1);
    EXPECT_EQ(difference(dtype, expected, {1 + step, -2, NAN, INFINITY, step / 4}), "");
    EXPECT_EQ(difference(dtype, expected, {1, -2.25, NAN, INFINITY, 0}),
              "element 1 is -2.25, where the default gives -2");
    EXPECT_THAT(difference(dtype, expected, {NAN, -2, NAN, INFINITY, 0}), HasSubstr("element 0"));
    EXPECT_THAT(difference(dtype, expected, {1, -2, 0, INFINITY, 0}), HasSubstr("element 2"));
    EXPECT_THAT(difference(dtype, expected, {1, -2, NAN, 9, 0}), HasSubstr("element 3"));
  }
  EXPECT_THAT(difference(DType::kInt64, {5, 1e6}, {5, 1e6 + 1}), HasSubstr("element 1"));
}

TEST_F(Agreement, ASampleCoversTheEndAndAFullComparisonEverything) {
  const Values expected(600'001, 1);
  Values actual = expected;
  actual[5000] = 0;
  EXPECT_EQ(difference(DType::kFloat32, expected, actual, /*in_full=*/false), "");
  EXPECT_THAT(difference(DType::kFloat32, expected, actual), HasSubstr("element 5000 "));
  actual.back() = 0;
  EXPECT_THAT(difference(DType::kFloat32, expected, actual, false), HasSubstr("element 600000 "));
}

}  // namespace
}  // namespace kiln::test
