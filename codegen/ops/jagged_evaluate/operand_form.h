#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/dtype.h"
#include "templates/ops/jagged_evaluate/arguments.h"

namespace kiln::codegen {

using device::Addressing;

// All that a kernel is specialised on for one operand of an expression.
struct OperandForm {
  DType dtype = DType::kNone;
  Addressing addressing = Addressing::kJagged;
  bool written = false;
  bool splat = false;    // One element is broadcast over a whole vector.
  bool fixed = false;    // It is constant along the walked axis.
  bool reduced = false;  // It is constant over the elements that reduce to one result.

  bool is_table() const { return addressing >= Addressing::kTable; }
  bool writes_elements() const { return written && (is_table() || !reduced); }
  bool is_jagged() const {
    return addressing <= Addressing::kOther || addressing == Addressing::kJaggedTable;
  }
};

struct NamedForm {
  std::string name;
  OperandForm form;
};

// Such as "x:bf16 scale:fp32:dense:fixed out:bf16:written".
std::string text_of(std::span<const NamedForm> operands);

// Throws std::invalid_argument for text that no call could have made.
std::vector<NamedForm> parse_operands(std::string_view text);

}  // namespace kiln::codegen
