#include <array>
#include <limits>

#include "runtime/core/scalar.h"
#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

struct Formulas {
  const char* forward;
  const char* backward;
};

constexpr const char* kAmongTies =
    "hit = input == out; grad_input = grad_output / sum(float(hit)) * hit";
constexpr const char* kToIndices = "where(reduced_index == indices, grad_output, 0)";

// In the order of kiln_reducer. What is not an output is never computed.
constexpr auto kFormulas = std::to_array<Formulas>({
    {"out = sum(input)", "grad_output"},
    {"out = mean(input)", "grad_output / count"},
    {"out = var(input, correction)",
     "(input - mean(input)) * (2 * grad_output / maximum(count - correction, 0))"},
    {"out = prod(input)",
     "zero = input == 0; zeros = sum(zero); rest = prod(where(zero, 1, input));"
     "grad_output * where(zeros == 0, rest / input, where(zero and zeros == 1, rest, 0))"},
    {"out = minimum(amin(input), limit); indices = argmin(input)", kAmongTies},
    {"out = maximum(amax(input), limit); indices = argmax(input)", kAmongTies},
    {"out = any(input)", nullptr},
    {"out = all(input)", nullptr},
});

// What an empty segment gives, which for integers depends on their type.
Number limit_of(DType dtype, bool lowest) {
  const auto either = [&]<class T>(std::numeric_limits<T> limits) -> std::int64_t {
    return lowest ? limits.min() : limits.max();
  };
  if (dtype == DType::kBool) return either(std::numeric_limits<bool>());
  if (dtype == DType::kInt32) return either(std::numeric_limits<std::int32_t>());
  if (dtype == DType::kInt64) return either(std::numeric_limits<std::int64_t>());
  return std::numeric_limits<double>::infinity() * (lowest ? -1 : 1);
}

}  // namespace

Requests requests_for(const kiln_jagged_reduce_args& args, bool backward) {
  const int op = value_of(args.op);
  if (op < 0 || op >= std::ssize(kFormulas)) reject("op is {}, but must be a kiln_reducer", op);
  const JaggedTensor input = required_tensor("input", args.input, backward ? kFloats : kAnyType);
  const JaggedTensor out("out", args.out);
  const JaggedTensor indices("indices", args.indices, {DType::kInt64});
  const bool selects = op == KILN_REDUCER_MIN || op == KILN_REDUCER_MAX;
  if (indices && !selects) reject("indices is given, but only a minimum or a maximum has them");
  if (input.rank() == 0) input.reject_shape("have an axis to reduce");
  const Axes dims =
      args.dims.count == 0 ? Axes((1U << input.rank()) - 1) : checked_axes(args.dims, input.rank());

  const Formulas& formulas = kFormulas[op];
  if (backward && formulas.backward == nullptr) reject("any and all have no gradient");
  if (!out && !indices && (selects || !backward))
    reject("out {}must be given", selects ? "or indices " : "");
  Requests requests;
  Request& request = requests.add(!backward ? formulas.forward
                                  : indices ? kToIndices
                                            : formulas.backward,
                                  dims);
  request.read(input, Fit::kWhole);
  if (op == KILN_REDUCER_VAR)
    request.read("correction", args.correction != nullptr ? *args.correction : 1.0);
  if (backward) {
    request.read(required_tensor("grad_output", args.grad_output, kFloats), Fit::kResult);
    if (selects) request.read(indices ? indices : out, Fit::kResult);
    request.write(required_tensor("grad_input", args.grad_input, kFloats), Fit::kWhole);
  } else {
    if (selects) request.read("limit", limit_of(input.values().dtype(), op == KILN_REDUCER_MAX));
    request.write(out, Fit::kResult);
    request.write(indices, Fit::kResult);
  }
  return requests;
}

}  // namespace kiln::runtime
