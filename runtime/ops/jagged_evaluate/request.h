// An expression with its operands, as an operator asks for it. Nothing here is checked yet.
#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string_view>
#include <variant>

#include "runtime/ops/jagged_evaluate/fixed_list.h"
#include "runtime/segments/jagged_tensor.h"
#include "templates/ops/jagged_evaluate/arguments.h"

namespace kiln::runtime {

// Bit a stands for axis a of a tensor as its caller sees it.
using Axes = std::bitset<JaggedTensor::kMaxRank>;

// Refuses an axis that a tensor of this rank lacks, and one that is given twice.
Axes checked_axes(const kiln_dims& dims, int rank);

inline constexpr std::size_t kMaxNameBytes = 64;

// Refuses a name that an expression could not use.
void check_name(const char* name);

// Each has a name, and is either a tensor or a number.
std::span<const kiln_operand> checked_list(const char* name, const kiln_operands& operands,
                                           std::size_t most);

// It reads no further than an expression may go. Null is empty.
std::string_view expression_in(const char* text);

using Number = std::variant<double, std::int64_t>;

// `absent` if neither field is set.
Number checked_number(const char* name, const kiln_number& given, Number absent);

// What an operand's shape must be.
enum class Fit : std::uint8_t {
  kAny,     // An input broadcasts, and an output is either of the next two.
  kWhole,   // Every element is there.
  kResult,  // That of a reduction over its `reduced` axes, with or without them.
};

struct Argument {
  JaggedTensor tensor;  // Absent for a number.
  Number number = {};
  bool written = false;
  Fit fit = Fit::kAny;
  Axes reduced = {};

  const char* name() const { return tensor.values().name(); }
};

struct Request {
  explicit Request(std::string_view expression, Axes dims = {})
      : expression(expression), dims(dims) {}

  // An absent tensor is passed over.
  void read(const JaggedTensor& tensor, Fit fit = Fit::kAny) { read(tensor, fit, dims); }
  void read(const JaggedTensor& tensor, Fit fit, Axes reduced) {
    if (tensor) arguments.add(Argument{tensor, {}, false, fit, reduced});
  }
  void write(const JaggedTensor& tensor, Fit fit = Fit::kAny) {
    if (tensor) arguments.add(Argument{tensor, {}, true, fit, dims});
  }
  void read(const char* name, Number number) { arguments.add(Argument{{name, {}}, number}); }

  std::string_view expression;
  Axes dims;
  bool keeps_holes = false;
  bool strict_subscripts = false;
  FixedList<Argument, device::kMaxOperands> arguments;
};

// What one call runs, in order.
using Requests = FixedList<Request, 3>;

}  // namespace kiln::runtime
