#include "codegen/expression/functions.h"

#include "codegen/expression/lexer.h"

namespace kiln::codegen::expression {
namespace {

using enum Type;

constexpr Typing kFloats = {kFloat, kFloat};
constexpr Typing kRounding = {.lowest = kFloat, .highest = kFloat, .passes_integers = true};
constexpr Typing kNumbers = {kInt, kFloat};
constexpr Typing kIntegers = {kInt, kInt};
constexpr Typing kBits = {kBool, kInt};
constexpr Typing kBools = {kBool, kBool};
constexpr Typing kComparison = {kBool, kFloat, kBool};
constexpr Typing kRanking = {kInt, kFloat, kInt, true};

constexpr auto kFunctions = std::to_array<Function>({
    {"bool", 1, {kBool, kFloat, kBool}, "convert<bool>(a)"},
    {"int", 1, {kBool, kFloat, kInt}, "convert<i64>(a)"},
    {"float", 1, {kBool, kFloat, kFloat}, "convert<float>(a)", {"1"}},
    {"fp16", 1, kFloats, "rounded_to<Half>(a)", {"1"}},
    {"bf16", 1, kFloats, "rounded_to<BFloat16>(a)", {"1"}},

    {"+", 2, kNumbers, "plus(a, b)", {"1", "1"}},
    {"-", 2, kNumbers, "minus(a, b)", {"1", "-1"}},
    {"-", 1, kNumbers, "negated(a)", {"-1"}},
    {"*", 2, kNumbers, "times(a, b)", {"b", "a"}},
    {"/", 2, kFloats, "a / b", {"1 / b", "-y / b"}},
    {"//", 2, kNumbers, "floored_quotient(a, b)"},
    {"%", 2, kNumbers, "floored_remainder(a, b)", {"1", "-(a // b)"}},
    {"**",
     2,
     kNumbers,
     "raised(a, b)",
     {"where(b == 0, 0, b * a ** (b - 1))", "where(a == 0 and b >= 0, 0, y * log(a))"}},
    {"<", 2, kComparison, "a < b"},
    {"<=", 2, kComparison, "a <= b"},
    {">", 2, kComparison, "a > b"},
    {">=", 2, kComparison, "a >= b"},
    {"==", 2, kComparison, "a == b"},
    {"!=", 2, kComparison, "a != b"},
    {"&", 2, kBits, "a & b"},
    {"|", 2, kBits, "a | b"},
    {"^", 2, kBits, "a ^ b"},
    {"~", 1, kBits, "inverted(a)"},
    {"<<", 2, kIntegers, "shifted_left(a, b)"},
    {">>", 2, kIntegers, "shifted_right(a, b)"},
    {"_and", 2, kBools, "a && b"},
    {"_or", 2, kBools, "a || b"},
    {"_select", 3, {kBool, kFloat, {}, true}, "a ? b : c", {"", "a", "not a"}},
    {"_fma", 3, kFloats, "multiply_add(a, b, c)", {"b", "a", "1"}},
    {"_chain", 2, kFloats, "chained(a, b)", {"b", "a"}},
    // An activation that has overflowed gets a NaN gradient, which is how loss scaling sees it.
    {"_gated", 2, kFloats, "a * b", {"b + 0 * a", "a"}},

    {"abs", 1, kNumbers, "magnitude(a)", {"sign(a)"}},
    {"maximum",
     2,
     kNumbers,
     "maximum(a, b)",
     {"where(a == b, 0.5, not a < b)", "where(a == b, 0.5, not a > b)"}},
    {"minimum",
     2,
     kNumbers,
     "minimum(a, b)",
     {"where(a == b, 0.5, not a > b)", "where(a == b, 0.5, not a < b)"}},
    {"clamp",
     3,
     kNumbers,
     "minimum(maximum(a, b), c)",
     {"a >= b and a <= c", "a < b and b <= c", "a > c or b > c"}},
    {"lerp", 3, kNumbers, "interpolated(a, b, c)", {"1 - c", "c", "b - a"}},
    {"fmod", 2, kNumbers, "truncated_remainder(a, b)", {"1", "-trunc(a / b)"}},
    {"floor", 1, kRounding, "floorf(a)"},
    {"ceil", 1, kRounding, "ceilf(a)"},
    {"trunc", 1, kRounding, "truncf(a)"},
    {"round", 1, kRounding, "rintf(a)"},
    {"copysign", 2, kFloats, "copysignf(a, b)", {"where(a == 0, 0, y / a)"}},
    {"nextafter", 2, kFloats, "nextafterf(a, b)", {"a != b"}},
    {"mantissa", 1, kFloats, "mantissa_of(a)", {"exp2(-exponent(a))"}},
    {"exponent", 1, {kFloat, kFloat, kInt}, "exponent_of(a)"},

    {"sqrt", 1, kFloats, "sqrtf(a)", {"0.5 / y"}},
    {"hypot", 2, kFloats, "hypotf(a, b)", {"a / y", "b / y"}},
    {"exp", 1, kFloats, "expf(a)", {"y"}},
    {"_fast_exp", 1, kFloats, "fast_exp(a)", {"y"}},
    {"_fast_reciprocal", 1, kFloats, "fast_reciprocal(a)", {"-y * y"}},
    {"exp2", 1, kFloats, "exp2f(a)", {"y * log(2)"}},
    {"expm1", 1, kFloats, "exp_minus_one(a)", {"exp(a)"}},
    {"log", 1, kFloats, "logf(a)", {"1 / a"}},
    {"log2", 1, kFloats, "log2f(a)", {"1 / (a * log(2))"}},
    {"log10", 1, kFloats, "log10f(a)", {"1 / (a * log(10))"}},
    {"log1p", 1, kFloats, "log_one_plus(a)", {"1 / (1 + a)"}},
    {"sigmoid", 1, kFloats, "1 / (1 + expf(-a))", {"y * sigmoid(-a)"}},
    {"sin", 1, kFloats, "sinf(a)", {"cos(a)"}},
    {"cos", 1, kFloats, "cosf(a)", {"-sin(a)"}},
    {"tan", 1, kFloats, "tanf(a)", {"1 + y * y"}},
    {"asin", 1, kFloats, "asinf(a)", {"rsqrt((1 - a) * (1 + a))"}},
    {"acos", 1, kFloats, "acosf(a)", {"-rsqrt((1 - a) * (1 + a))"}},
    {"atan", 1, kFloats, "atanf(a)", {"1 / (1 + a * a)"}},
    {"atan2",
     2,
     kFloats,
     "atan2f(a, b)",
     {"_over_square(b, hypot(a, b))", "-_over_square(a, hypot(a, b))"}},
    {"sinh", 1, kFloats, "sinhf(a)", {"cosh(a)"}},
    {"cosh", 1, kFloats, "coshf(a)", {"sinh(a)"}},
    {"tanh", 1, kFloats, "hyperbolic_tangent(a)", {"1 - y * y"}},
    {"_fast_tanh", 1, kFloats, "fast_tanh(a)", {"1 - y * y"}},
    {"asinh", 1, kFloats, "asinhf(a)", {"1 / hypot(a, 1)"}},
    {"acosh", 1, kFloats, "acoshf(a)", {"rsqrt((abs(a) - 1) * (abs(a) + 1))"}},
    {"atanh", 1, kFloats, "atanhf(a)", {"1 / ((1 - a) * (1 + a))"}},
    {"erf", 1, kFloats, "erff(a)", {"2 * rsqrt(pi) * exp(-a * a)"}},
    {"erfc", 1, kFloats, "erfcf(a)", {"-2 * rsqrt(pi) * exp(-a * a)"}},
    {"_mix", 2, kIntegers, "random_bits(a, b)"},

    {"sum", 1, kNumbers, "a.value", {}, "Sum"},
    {"prod", 1, kNumbers, "a.value", {}, "Product"},
    {"amax", 1, kNumbers, "a.value", {}, "Largest"},
    {"amin", 1, kNumbers, "a.value", {}, "Smallest"},
    {"_argmax", 2, kRanking, "a.index", {}, "LargestIndex", 3},
    {"_argmin", 2, kRanking, "a.index", {}, "SmallestIndex", 3},
    {"_softmax_top", 1, kFloats, "a.max", {}, "LogSumExp", 2},
    {"_softmax_total", 1, kFloats, "a.total()", {}, "LogSumExp", 2},
    {"_squared_deviations", 1, kFloats, "a.squares", {}, "Welford", 4},
    {"_running_mean", 1, kFloats, "a.average()", {}, "Welford", 4},
});

// Where a function has a corner, its branches are ordered to give PyTorch's derivative there.
constexpr auto kDefinitions = std::to_array<Definition>({
    {"sign", 1, "(a > 0) - (a < 0)"},
    {"ceil_div", 2, "-(-a // b)"},
    {"rsqrt", 1, "1 / sqrt(a)"},
    {"_over_square", 2, "where(b == 0, 0, a / b / b)"},
    {"isnan", 1, "a != a"},
    {"isinf", 1, "abs(a) == inf"},
    {"isfinite", 1, "abs(a) < inf"},

    {"relu", 1, "where(a <= 0, 0, a)"},
    {"leaky_relu", 2, "where(a > 0, a, a * b)"},
    {"elu", 2, "where(a > 0, a, b * expm1(a))"},
    {"gelu", 1, "_gated(a, 0.5 * erfc(a * -sqrt(0.5)))"},
    {"gelu_tanh", 1, "_gated(a, sigmoid(sqrt(8 / pi) * (a + 0.044715 * a * a * a)))"},
    {"silu", 1, "_gated(a, sigmoid(a))"},
    {"softplus", 1, "where(a > 20, a, log1p(exp(a)))"},
    {"hardtanh", 3, "where(a <= b, b, where(a >= c, c, a))"},
    {"hardsigmoid", 1, "where(abs(a) < 3, (a + 3) / 6, where(isnan(a), nan, a > 0))"},
    {"hardshrink", 2, "where(abs(a) <= b, 0, a)"},
    {"softshrink", 2, "where(abs(a) <= b, 0, a - sign(a) * b)"},

    // The first two operands are a seed and an offset.
    {"_random", 2, "_mix(_mix(_mix(0, a), b), flat_index)"},
    {"_fraction", 1, "(a & 16777215) * exp2(-24)"},
    {"rand", 2, "_fraction(_random(a, b))"},
    {"randn", 2, "sqrt(-2 * log(1 - rand(a, b))) * cos(2 * pi * _fraction(_random(a, b) >> 32))"},
    {"randint", 4, "c + _random(a, b) % (d - c)"},

    {"mean", 1, "sum(float(a)) * (1 / count)", true},
    {"var", 2, "_squared_deviations(a) / maximum(count - b, 0)", true},
    {"argmax", 1, "_argmax(reduced_index, a)", true},
    {"argmin", 1, "_argmin(reduced_index, a)", true},
    {"any", 1, "amax(float(bool(a))) > 0", true},
    {"all", 1, "amin(float(bool(a))) > 0", true},
    {"softmax", 1, "_fast_exp(a - _softmax_top(a)) * _fast_reciprocal(_softmax_total(a))", true},
    {"log_softmax", 1, "a - _softmax_top(a) - log(_softmax_total(a))", true},
});

}  // namespace

std::span<const Function> functions() { return kFunctions; }
std::span<const Definition> definitions() { return kDefinitions; }

int max_reductions(std::string_view text) {
  int count = 0;
  for (Lexer lexer(text); lexer.peek().kind != Token::Kind::kEnd;) {
    const Token token = lexer.next();
    if (token.kind != Token::Kind::kName || lexer.peek().text != "(") continue;
    for (const Function& function : kFunctions)
      count += !function.reducer.empty() && function.name == token.text;
    for (const Definition& definition : kDefinitions)
      count += definition.reduces && definition.name == token.text;
  }
  return count;
}

}  // namespace kiln::codegen::expression
