#include "tests/support/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace kiln::test {
namespace {

// An IEEE binary format.
struct Format {
  int exponent_bits;
  int fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  std::uint64_t infinity() const {
    return ((std::uint64_t{1} << exponent_bits) - 1) << fraction_bits;
  }
  std::uint64_t sign() const { return std::uint64_t{1} << (exponent_bits + fraction_bits); }
  int exponent_of(double value) const { return std::max(std::ilogb(value), 1 - bias()); }
};

Format format_of(DType dtype) {
  return dtype == DType::kFloat16 ? Format{5, 10} : Format{8, dtype == DType::kBFloat16 ? 7 : 23};
}

std::uint64_t bits_of(Format format, double value) {
  if (std::isnan(value)) return format.infinity() | std::uint64_t{1} << (format.fraction_bits - 1);
  const std::uint64_t sign = std::signbit(value) ? format.sign() : 0;
  if (std::isinf(value)) return sign | format.infinity();
  const int exponent = format.exponent_of(value);
  // The leading one, and a carry out of the fraction, add themselves to the exponent's field.
  const auto significand = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  const auto field = static_cast<std::uint64_t>(exponent + format.bias() - 1);
  return sign | std::min((field << format.fraction_bits) + significand, format.infinity());
}

double value_of(Format format, std::uint64_t bits) {
  const std::uint64_t magnitude = bits & (format.sign() - 1);
  if (magnitude > format.infinity()) return NAN;
  const std::uint64_t field = std::max<std::uint64_t>(magnitude >> format.fraction_bits, 1);
  const std::uint64_t significand = magnitude - ((field - 1) << format.fraction_bits);
  const double value =
      magnitude == format.infinity()
          ? INFINITY
          : std::ldexp(static_cast<double>(significand),
                       static_cast<int>(field) - format.bias() - format.fraction_bits);
  return magnitude == bits ? value : -value;
}

}  // namespace

double round_to(DType dtype, double value) {
  return is_float(dtype) ? value_of(format_of(dtype), bits_of(format_of(dtype), value)) : value;
}

void encode(DType dtype, double value, std::byte* place) {
  const std::uint64_t bits =
      is_float(dtype) ? bits_of(format_of(dtype), value) : static_cast<std::int64_t>(value);
  std::memcpy(place, &bits, size_of(dtype));
}

double decode(DType dtype, const std::byte* place) {
  std::int64_t bits = 0;
  std::memcpy(&bits, place, size_of(dtype));
  if (is_float(dtype)) return value_of(format_of(dtype), bits);
  return static_cast<double>(dtype == DType::kInt32 ? static_cast<std::int32_t>(bits) : bits);
}

double rounding_error(DType dtype, double value) {
  const Format format = format_of(dtype);
  return std::isfinite(value) ? std::ldexp(0.5, format.exponent_of(value) - format.fraction_bits)
                              : 0;
}

testing::AssertionResult all_close(std::span<const double> actual, std::span<const double> expected,
                                   const std::function<double(std::size_t)>& tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure()
           << "there are " << actual.size() << " values, not " << expected.size();
  }
  std::size_t wrong = 0;
  std::size_t first = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const bool right = std::isfinite(expected[i])
                           ? std::abs(actual[i] - expected[i]) <= tolerance(i)
                       : std::isnan(expected[i]) ? std::isnan(actual[i])
                                                 : actual[i] == expected[i];
    if (!right && wrong++ == 0) first = i;
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << wrong << " of " << actual.size() << " values are wrong; number " << first << " is "
         << actual[first] << ", not within " << tolerance(first) << " of " << expected[first];
}

testing::AssertionResult all_equal(std::span<const double> actual,
                                   std::span<const double> expected) {
  return all_close(actual, expected, [](std::size_t) { return 0; });
}

}  // namespace kiln::test
