// What sampling from logits and from hidden states share: all but where the logits come from.
#pragma once

#include <cstdint>

#include "codegen/ops/sample/problem.h"
#include "kiln/sample.h"
#include "runtime/core/call.h"
#include "runtime/core/scalar.h"
#include "templates/ops/sample/arguments.h"

namespace kiln::runtime {

// Construction checks the shapes and values of all but `logits`.
class DrawCall {
 public:
  DrawCall(const kiln_sample_args& args, std::int64_t rows, std::int64_t columns, DType dtype);

  void check_memory(Operands& operands) const;

  codegen::SampleProblem problem;
  device::SampleArguments arguments = {};  // Without the logits and the workspace.

 private:
  void bind_classes(const kiln_sample_args& args, std::int64_t columns);
  void bind_penalties();
  void bind_settings(const kiln_sample_args& args);
  void bind_outputs();

  template <class T>
  device::Setting<T> setting(const Tensor& tensor, T value) const;
  device::Setting<device::i64> integers(const char* name, const Tensor& tensor,
                                        std::int64_t value) const;

  std::int64_t rows_;
  Tensor penalty_classes_;
  Tensor penalty_factors_;
  Tensor penalty_addends_;
  Tensor allowed_;
  ScalarArgument temperature_;
  ScalarArgument top_p_;
  ScalarArgument min_p_;
  Tensor top_k_;
  Tensor seed_;
  Tensor seed_offset_;
  Tensor token_;
  Tensor log_prob_;
  Tensor top_classes_;
  Tensor top_log_probs_;
  Tensor lse_;
  Tensor score_;
};

}  // namespace kiln::runtime
