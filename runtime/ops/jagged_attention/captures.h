// An attention call's score_mod and mask_mod, with the tensors and numbers that they name.
#pragma once

#include <span>
#include <string_view>

#include "codegen/ops/jagged_attention/problem.h"
#include "kiln/attention.h"
#include "runtime/ops/jagged_evaluate/request.h"
#include "runtime/target/device.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::runtime {

// It checks all but the expressions themselves, and allocates nothing.
class Captures {
 public:
  Captures(const kiln_jagged_attention_args& args, bool backward);

  bool has_gradients() const;

  codegen::AttentionProblem problem(const codegen::AttentionForm& form) const;

  // A digest of all that problem() is made from.
  codegen::PackedFields key(const codegen::AttentionForm& form) const;

  void read(Operands& operands) const;
  void write_gradients(Operands& operands) const;

  // `anywhere` is memory that may be read in place of an empty tensor.
  void describe(std::span<device::Capture> captures, const void* anywhere) const;
  void zero_gradients(Device& device, Stream stream) const;

 private:
  struct Item {
    Tensor tensor;  // Absent for a number, but it has the name.
    Number number;
    int subscripts;
    Tensor gradient = {};

    DType dtype() const;
  };

  void add(const kiln_operand& capture);
  void add_gradient(const kiln_operand& gradient);

  std::string_view score_mod_;
  std::string_view mask_mod_;
  FixedList<Item, device::kMaxCaptures> items_;
};

}  // namespace kiln::runtime
