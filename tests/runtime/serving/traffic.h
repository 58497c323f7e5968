#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln.hpp"
#include "runtime/target/device.h"

namespace kiln::test {

// Requests for the mean loss of some consecutive rows of one bf16 matrix, with their answers.
class Traffic {
 public:
  struct Request {
    std::int64_t first_row = 0;
    std::int64_t rows = 1;
    bool offset = false;  // The logits do not start at a multiple of 16 bytes.
  };

  Traffic(runtime::Device& device, std::int64_t rows, std::int64_t classes);

  // Writes the answer to `loss`, which is on the device.
  void enqueue(Runtime& runtime, const Request& request, float* loss, const Call& call = {}) const;

  bool is_right(const Request& request, float loss) const;

  // On the default stream, which it waits for.
  bool is_served_rightly(Runtime& runtime, const Request& request) const;

  std::string manifest() const;

 private:
  runtime::Device& device_;
  std::int64_t classes_;
  runtime::Buffer aligned_;
  runtime::Buffer offset_;  // The same values, one element in.
  runtime::Buffer target_;
  std::vector<double> loss_before_row_;
};

// Waits for the stream.
std::vector<float> download(runtime::Device& device, const void* floats, std::size_t count,
                            runtime::Stream stream);

}  // namespace kiln::test
