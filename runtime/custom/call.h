// A call of a user's operator.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "codegen/custom/declaration.h"
#include "kiln/custom.h"
#include "runtime/core/call.h"
#include "runtime/core/tensor.h"
#include "templates/custom/arguments.h"

namespace kiln::runtime {

using SharedDeclaration = std::shared_ptr<const codegen::custom::Declaration>;

class CustomCall {
 public:
  // A shape that needs no allocation.
  struct Extents {
    std::array<std::int64_t, Tensor::kMaxRank + 8> all;
    std::size_t rank;

    Shape shape() const { return {all.data(), rank}; }
  };

  // Checks the inputs, and takes the types and the sizes from them.
  CustomCall(const SharedDeclaration& declaration, kiln_operands inputs);

  DType dtype_of(const codegen::custom::TensorField& field) const {
    return field.dtype_in(values_);
  }
  Extents shape_of(const codegen::custom::TensorField& field) const;

  // Calls are told apart by their declaration's address, so that must outlive the runtime.
  void launch(Runtime& runtime, kiln_operands outputs, const kiln_call& call);

 private:
  void take(kiln_operands operands, bool are_outputs);
  void take_scalar(int symbol, const kiln_operand& operand);
  void take_tensor(int index, const kiln_operand& operand);
  [[noreturn]] void reject_name(std::string_view name, bool is_output) const;
  void take_sizes();
  void bind(int symbol, std::int64_t value);
  void check_tensors(bool are_outputs) const;
  const LoadedPlan& plan_in(Executor& executor) const;
  Grid grid_for(const codegen::Launch& launch) const;
  device::CustomArguments arguments() const;

  const SharedDeclaration& declaration_;
  const codegen::custom::Declaration& op_;
  codegen::custom::Values values_ = {};
  codegen::custom::SymbolSet known_ = 0;
  std::array<Tensor, device::kMaxCustomTensors> tensors_;
};

}  // namespace kiln::runtime
