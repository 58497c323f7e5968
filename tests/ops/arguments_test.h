// For bad arguments, which are refused before any device is opened or any memory touched.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <list>

#include "kiln.hpp"

namespace kiln::test {

class ArgumentsTest : public testing::Test {
 protected:
  using Shape = std::vector<std::int64_t>;

  // Kiln cannot run there, so a call that passes every check ends with this complaint.
  static constexpr DLDevice kNowhere = {kDLOpenCL, 0};
  static constexpr const char* kAccepted = "must be CUDA or CPU";

  // Each tensor has this many addresses to itself.
  static constexpr std::uintptr_t kSpacing = 1 << 20;

  const Tensor& tensor(DLDataType dtype, const Shape& shape, const Shape& strides = {}) {
    return at((tensors_.size() + 1) * kSpacing, dtype, shape, strides);
  }

  const Tensor& at(std::uintptr_t address, DLDataType dtype, const Shape& shape,
                   const Shape& strides = {}, DLDevice device = kNowhere) {
    return tensors_.emplace_back(reinterpret_cast<void*>(address), device, dtype, shape, strides);
  }

  static void expect_refusal(const std::function<void()>& call, const std::string& op,
                             const std::string& message) {
    EXPECT_THAT(call, testing::AllOf(testing::Throws<Error>(
                                         testing::Property(&Error::status, KILN_INVALID_ARGUMENT)),
                                     testing::ThrowsMessage<Error>(testing::AllOf(
                                         testing::StartsWith(op), testing::HasSubstr(message)))));
  }

  Runtime runtime;

 private:
  std::list<Tensor> tensors_;
};

}  // namespace kiln::test
