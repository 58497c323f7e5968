// Kernels of a few lines, written in the tests that run them.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/kernel_spec.h"
#include "runtime/host/host_device.h"

namespace kiln::test {

using Words = std::vector<std::uint32_t>;

struct Shape {
  int threads = 64;
  int blocks = 1;
  int cluster = 1;
  int shared_bytes = 0;
};

// The body sees `t`, its thread's index in the block; `words`, an array with one word for each
// thread of the grid; and `mine`, its own word. The body starts on line 1 of kernel.cu.
std::string source_of(std::string_view body);

class SmallKernel {
 public:
  explicit SmallKernel(std::string_view body, Shape shape = {});

  // Returns the words, which start as `words` or else as zeros.
  Words run(std::uint64_t order_seed = 0, Words words = {}) const;

  // The message of the KILN_DEVICE_ERROR that run() throws, or nothing.
  std::string error(std::uint64_t order_seed = 0) const;

  const codegen::KernelSpec& spec() const { return spec_; }
  const std::string& binary() const { return binary_; }

 private:
  int blocks_;
  codegen::KernelSpec spec_;
  std::string binary_;
};

template <class Word>
Words words_of(int count, Word word) {
  Words words(count);
  for (int i = 0; i < count; ++i) words[i] = word(i);
  return words;
}

template <class... Parts>
auto says(const Parts&... parts) {
  return testing::AllOf(testing::HasSubstr(parts)...);
}

// The message of the error that `action` throws, which must have the status. Nothing if it returns.
template <class Action>
std::string error_of(kiln_status status, Action action) {
  try {
    action();
  } catch (const runtime::Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    return error.what();
  }
  return "";
}

}  // namespace kiln::test
