#include "tools/tuner/agreement.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "codegen/arithmetic.h"
#include "runtime/support/parallel.h"

namespace kiln::tuner {
namespace {

using codegen::DType;

constexpr std::size_t kPiece = 4096;  // Elements that share a scale.
constexpr std::size_t kSampledPieces = 64;
constexpr std::size_t kPiecesPerCopy = 4096;

template <class T>
T load(const std::byte* elements, std::size_t index) {
  T value;
  std::memcpy(&value, elements + index * sizeof value, sizeof value);
  return value;
}

double from_half(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

double element(DType dtype, const std::byte* elements, std::size_t index) {
  switch (dtype) {
    case DType::kFloat16:
      return from_half(load<std::uint16_t>(elements, index));
    case DType::kBFloat16:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(elements, index)} << 16);
    case DType::kFloat32:
      return load<float>(elements, index);
    case DType::kInt32:
      return load<std::int32_t>(elements, index);
    case DType::kInt64:
      return static_cast<double>(load<std::int64_t>(elements, index));
    default:
      return load<std::uint8_t>(elements, index);
  }
}

// Two roundings of a 16-bit type, or a long fp32 sum in another order. A sum that cancels is as
// uncertain as its neighbours, so their typical size counts too.
double tolerance(DType dtype, double value, double typical) {
  const double size = std::abs(value) + typical;
  if (dtype == DType::kBFloat16) return size * 0x1p-6;
  if (dtype == DType::kFloat16) return size * 0x1p-9 + 0x1p-24;
  return dtype == DType::kFloat32 ? size * 0x1p-12 : 0;
}

std::optional<std::size_t> first_difference(DType dtype, const std::byte* expected,
                                            const std::byte* actual, std::size_t count) {
  if (std::memcmp(expected, actual, count * size_of(dtype)) == 0) return std::nullopt;
  double typical = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (const double value = element(dtype, expected, i); std::isfinite(value))
      typical += std::abs(value);
  }
  typical /= static_cast<double>(count);
  for (std::size_t i = 0; i < count; ++i) {
    const double wanted = element(dtype, expected, i);
    const double got = element(dtype, actual, i);
    if (wanted == got || (std::isnan(wanted) && std::isnan(got))) continue;
    if (!std::isfinite(wanted) || !(std::abs(wanted - got) <= tolerance(dtype, wanted, typical)))
      return i;
  }
  return std::nullopt;
}

class Comparison {
 public:
  Comparison(runtime::Device& device, const OutputPair& output)
      : device_(device), output_(output), size_(size_of(output.dtype)) {}

  std::optional<std::string> of_pieces(std::size_t first_piece, std::size_t pieces) {
    const std::size_t first = first_piece * kPiece;
    const std::size_t count = std::min(pieces * kPiece, output_.elements - first);
    download(output_.expected, first, count, expected_);
    download(output_.actual, first, count, actual_);
    std::vector<std::optional<std::size_t>> differences(codegen::ceil_div(count, kPiece));
    runtime::parallel_for(differences.size(), 0, [&](std::size_t piece) {
      const std::size_t start = piece * kPiece;
      differences[piece] =
          first_difference(output_.dtype, &expected_[start * size_], &actual_[start * size_],
                           std::min(kPiece, count - start));
    });
    for (std::size_t piece = 0; piece < differences.size(); ++piece) {
      if (!differences[piece]) continue;
      const std::size_t index = piece * kPiece + *differences[piece];
      return fmt::format("element {} is {:.7g}, where the default gives {:.7g}", first + index,
                         element(output_.dtype, actual_.data(), index),
                         element(output_.dtype, expected_.data(), index));
    }
    return std::nullopt;
  }

 private:
  void download(const void* from, std::size_t first, std::size_t count,
                std::vector<std::byte>& to) {
    to.resize(count * size_);
    device_.copy(to.data(), static_cast<const std::byte*>(from) + first * size_, to.size(),
                 nullptr);
    device_.synchronize(nullptr);
  }

  runtime::Device& device_;
  const OutputPair& output_;
  std::size_t size_;
  std::vector<std::byte> expected_;
  std::vector<std::byte> actual_;
};

}  // namespace

std::optional<std::string> find_disagreement(runtime::Device& device, const OutputPair& output,
                                             bool in_full) {
  Comparison comparison(device, output);
  const std::size_t pieces = codegen::ceil_div(output.elements, kPiece);
  const bool samples = !in_full && pieces > kSampledPieces;
  const std::size_t copies = samples ? kSampledPieces : codegen::ceil_div(pieces, kPiecesPerCopy);
  for (std::size_t i = 0; i < copies; ++i) {
    auto found = samples ? comparison.of_pieces(i * (pieces - 1) / (kSampledPieces - 1), 1)
                         : comparison.of_pieces(i * kPiecesPerCopy, kPiecesPerCopy);
    if (found) return found;
  }
  return std::nullopt;
}

}  // namespace kiln::tuner
