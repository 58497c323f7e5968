#include "runtime/ops/jagged_evaluate/operators.h"

#include <cmath>

#include "runtime/ops/jagged_evaluate/space.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

static_assert(device::kMaxOperands == KILN_MAX_OPERANDS);

// Of the input's kind, or where() would make floats of integers.
Number padding_for(const JaggedTensor& input, const kiln_number& given) {
  const Number padding = checked_number("padding", given, 0.0);
  const double* real = std::get_if<double>(&padding);
  if (is_float(input.values().dtype()))
    return real != nullptr ? *real : static_cast<double>(std::get<std::int64_t>(padding));
  if (real == nullptr) return padding;
  if (*real != std::trunc(*real) || std::abs(*real) >= 0x1p63)
    reject("padding is {}, but must be a whole number for an input of integers", *real);
  return static_cast<std::int64_t>(*real);
}

}  // namespace

JaggedTensor required_tensor(const char* name, const kiln_jagged_tensor& given, DTypes allowed) {
  if (given.values == nullptr) reject("{} must be given", name);
  return {name, given, allowed};
}

Requests requests_for(const kiln_jagged_validate_args& args) {
  Requests requests;
  requests.add("nothing = 0").read(required_tensor("input", args.input));
  return requests;
}

Requests requests_for(const kiln_jagged_copy_args& args) {
  const JaggedTensor input = required_tensor("input", args.input);
  const JaggedTensor out = required_tensor("out", args.out);
  const bool pads = input.is_jagged() && !out.is_jagged();
  Requests requests;
  Request& request =
      requests.add(pads ? "where(position < length(input), input, padding)" : "input");
  request.keeps_holes = args.keep_holes;
  request.read(input, Fit::kWhole);
  if (pads) request.read("padding", padding_for(input, args.padding));
  request.write(out, Fit::kWhole);
  return requests;
}

Requests requests_for(const kiln_jagged_evaluate_args& args, const Expansion& expression) {
  if (args.expression == nullptr) reject("expression must be given");
  const auto inputs = checked_list("inputs", args.inputs, device::kMaxOperands);
  const auto outputs = checked_list("outputs", args.outputs, device::kMaxOperands);
  if (outputs.empty()) reject("an output must be given");
  if (inputs.size() + outputs.size() > device::kMaxOperands) {
    reject("there are {} operands, but may be at most {}", inputs.size() + outputs.size(),
           device::kMaxOperands);
  }
  Requests requests;
  Request& request = requests.add(expression.text());
  request.keeps_holes = args.keep_holes;
  request.strict_subscripts = args.strict_subscripts;
  for (const kiln_operand& input : inputs) {
    if (input.tensor.values != nullptr) {
      request.read(JaggedTensor(input.name, input.tensor));
    } else {
      request.read(input.name, checked_number(input.name, input.number, {}));
    }
  }
  for (const kiln_operand& output : outputs) {
    if (output.tensor.values == nullptr)
      reject("{:.64} is an output, so it must be a tensor", output.name);
    request.write(JaggedTensor(output.name, output.tensor));
  }
  request.dims = checked_axes(args.dims, Space::rank_of(request));
  for (Argument& argument : request.arguments) argument.reduced = request.dims;
  return requests;
}

}  // namespace kiln::runtime
