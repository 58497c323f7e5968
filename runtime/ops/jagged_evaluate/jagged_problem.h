#pragma once

#include <vector>

#include "codegen/ops/jagged_evaluate/problem.h"
#include "runtime/ops/jagged_evaluate/jagged_calls.h"
#include "runtime/registry/operator.h"
#include "runtime/segments/example_batch.h"

namespace kiln::runtime {

// A named operator on contiguous values of shape [rows, width]. It stands for the expressions that
// such a call runs, and is the short way to write one in a manifest.
struct JaggedProblem {
  explicit JaggedProblem(const JaggedName& op) : choices(op) {}

  JaggedChoices choices;
  int width = 1;
  codegen::AnyDType dtype = {DType::kBFloat16};
  DType weight = DType::kNone;
  DType bias = DType::kNone;
  bool aligned = true;
  ExampleBatch batch;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    const JaggedName& op = *self.choices.op;
    visit("width", self.width, "elements in a row; only its factors of 2 matter, up to 8");
    visit("dtype", self.dtype, "type of the values");
    visit("aligned", self.aligned, "tensors start at multiples of 16 bytes");
    JaggedChoices::fields(self.choices, visit);
    if (op.family == JaggedFamily::kNorm)
      visit("weight", self.weight, "type of the weight, or none");
    if (op.has_bias()) visit("bias", self.bias, "type of the bias, or none");
    ExampleBatch::fields(self.batch, visit);
  }

  std::string_view name() const { return choices.op->name; }
  JaggedProblem defaults() const { return JaggedProblem(*choices.op); }

  // These throw if no call could pose this problem.
  JaggedProblem canonical() const;
  std::vector<codegen::AnyProblem> parts() const;
  Example example() const;
};

}  // namespace kiln::runtime
