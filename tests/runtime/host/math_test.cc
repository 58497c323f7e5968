// Arithmetic that a CPU would do differently if it were left to itself.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "tests/runtime/host/small_kernel.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

std::uint32_t bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }

// The expression's value for each word, which it sees as `mine` and as the float `x`.
Words evaluate(const std::string& expression, Words words) {
  const int count = static_cast<int>(words.size());
  const SmallKernel kernel("const float x = float_from_bits(mine); mine = " + expression + ";",
                           {.blocks = (count + 63) / 64});
  words = kernel.run(0, words);
  words.resize(count);
  return words;
}

struct Format {
  std::string name;
  int fraction_bits;
  int bias;

  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }

  // For the code of infinity, the power of two that would come next.
  double value(int code) const {
    const int exponent = code >> fraction_bits;
    const int one = 1 << fraction_bits;
    return std::ldexp(code % one + (exponent > 0 ? one : 0),
                      std::max(exponent, 1) - bias - fraction_bits);
  }
};

const Format kFormats[] = {{"Half", 10, 15}, {"BFloat16", 7, 127}};

TEST(HostMath, WidensEveryCode) {
  for (const Format& format : kFormats) {
    const Words wide = evaluate("bits_of(unpack_pair<" + format.name + ">(mine << 16 | 1).high)",
                                words_of(0x10000, [](int code) { return code; }));
    for (int code = 0; code < 0x10000; ++code) {
      const int magnitude = code & 0x7fff;
      if (magnitude > format.infinity()) {
        ASSERT_TRUE(std::isnan(std::bit_cast<float>(wide[code]))) << format.name << code;
        continue;
      }
      const float value = magnitude == format.infinity() ? kInfinity : format.value(magnitude);
      ASSERT_EQ(wide[code], bits_of(code == magnitude ? value : -value)) << format.name << code;
    }
  }
}

TEST(HostMath, RoundsAtAndAroundEveryTie) {
  for (const Format& format : kFormats) {
    Words inputs = {bits_of(kNan), 0xff800001};
    Words expected = {0x7fff, 0x7fff};
    const auto add = [&](float x, std::uint32_t code) {
      inputs.insert(inputs.end(), {bits_of(x), bits_of(-x)});
      expected.insert(expected.end(), {code, code | 0x8000});
    };
    add(std::numeric_limits<float>::denorm_min(), 0);
    add(std::numeric_limits<float>::max(), format.infinity());
    add(kInfinity, format.infinity());
    for (int code = 0; code < format.infinity(); ++code) {
      const auto tie = static_cast<float>((format.value(code) + format.value(code + 1)) / 2);
      add(static_cast<float>(format.value(code)), code);
      add(std::nextafter(tie, 0.0F), code);
      add(tie, code + code % 2);
      add(std::nextafter(tie, kInfinity), code + 1);
    }
    EXPECT_EQ(evaluate("pack_pair<" + format.name + ">(x, 0)", inputs), expected) << format.name;
  }
}

TEST(HostMath, FastExp2FlushesSubnormals) {
  EXPECT_THAT(evaluate("bits_of(fast_exp2(x))", {bits_of(0), bits_of(-126), bits_of(-126.01F),
                                                 bits_of(-kInfinity), bits_of(128)}),
              ElementsAre(bits_of(1), bits_of(0x1p-126F), 0, 0, bits_of(kInfinity)));
}

TEST(HostMath, FusesOnlyWhenAsked) {
  const Words x = {bits_of(1 + 0x1p-12F)};
  EXPECT_THAT(evaluate("bits_of(x * x - 1)", x), ElementsAre(bits_of(0x1p-11F)));
  EXPECT_THAT(evaluate("bits_of(multiply_add(x, x, -1))", x),
              ElementsAre(bits_of(0x1p-11F + 0x1p-24F)));
}

TEST(HostMath, ConversionToAnIntegerSaturates) {
  EXPECT_THAT(evaluate("static_cast<int>(x)", {bits_of(1e20F), bits_of(-1e20F), bits_of(kNan)}),
              ElementsAre(0x7fffffff, 0x80000000, 0));
}

}  // namespace
}  // namespace kiln::test
