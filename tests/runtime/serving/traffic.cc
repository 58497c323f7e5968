#include "tests/runtime/serving/traffic.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <random>

#include "tests/ops/cross_entropy/reference.h"
#include "tests/support/numbers.h"

namespace kiln::test {
namespace {

constexpr std::size_t kLogitBytes = 2;

runtime::Buffer upload(runtime::Device& device, const void* data, std::size_t bytes,
                       std::size_t offset = 0) {
  runtime::Buffer buffer = device.allocate(offset + bytes);
  device.copy(static_cast<char*>(buffer.get()) + offset, data, bytes, nullptr);
  device.synchronize(nullptr);
  return buffer;
}

}  // namespace

Traffic::Traffic(runtime::Device& device, std::int64_t rows, std::int64_t classes)
    : device_(device), classes_(classes), loss_before_row_{0} {
  reference::CrossEntropyInput input = {.rows = static_cast<std::size_t>(rows),
                                        .classes = static_cast<std::size_t>(classes),
                                        .mean = false};
  std::mt19937 random(classes);
  std::normal_distribution<double> normal(0, 3);
  std::vector<std::byte> logits(input.rows * input.classes * kLogitBytes);
  for (std::size_t place = 0; place < logits.size(); place += kLogitBytes) {
    input.logits.push_back(round_to(DType::kBFloat16, normal(random)));
    encode(DType::kBFloat16, input.logits.back(), &logits[place]);
  }
  for (std::int64_t row = 0; row < rows; ++row)
    input.target.push_back(static_cast<std::int64_t>(random() % input.classes));
  for (const double loss : reference::cross_entropy(input).row_loss)
    loss_before_row_.push_back(loss_before_row_.back() + loss);

  aligned_ = upload(device, logits.data(), logits.size());
  offset_ = upload(device, logits.data(), logits.size(), kLogitBytes);
  target_ = upload(device, input.target.data(), input.target.size() * sizeof(std::int64_t));
}

void Traffic::enqueue(Runtime& runtime, const Request& request, float* loss,
                      const Call& call) const {
  std::array<std::int64_t, 2> shape = {request.rows, classes_};
  const auto view = [&](void* data, DLDataType dtype, int rank, std::uint64_t byte_offset) {
    return DLTensor{data, device_.id(), rank, dtype, shape.data(), nullptr, byte_offset};
  };
  const DLTensor logits =
      view((request.offset ? offset_ : aligned_).get(), kBFloat16, 2,
           (request.first_row * classes_ + (request.offset ? 1 : 0)) * kLogitBytes);
  const DLTensor target = view(target_.get(), kInt64, 1, request.first_row * sizeof(std::int64_t));
  const DLTensor mean = view(loss, kFloat32, 0, 0);
  runtime.cross_entropy({.logits = logits, .target = target, .loss = mean}, call);
}

bool Traffic::is_right(const Request& request, float loss) const {
  const double sum = loss_before_row_.at(request.first_row + request.rows) -
                     loss_before_row_.at(request.first_row);
  const double mean = sum / static_cast<double>(request.rows);
  return std::abs(loss - mean) <= 2e-5 * (1 + mean);
}

bool Traffic::is_served_rightly(Runtime& runtime, const Request& request) const {
  const float unset = NAN;
  const runtime::Buffer loss = upload(device_, &unset, sizeof unset);
  enqueue(runtime, request, static_cast<float*>(loss.get()));
  return is_right(request, download(device_, loss.get(), 1, nullptr)[0]);
}

std::string Traffic::manifest() const {
  return fmt::format(R"({{"op": "cross_entropy", "classes": {}}})", classes_);
}

std::vector<float> download(runtime::Device& device, const void* floats, std::size_t count,
                            runtime::Stream stream) {
  std::vector<float> values(count);
  device.copy(values.data(), floats, count * sizeof(float), stream);
  device.synchronize(stream);
  return values;
}

}  // namespace kiln::test
