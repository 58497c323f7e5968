// The part of a call that cross entropy and linear cross entropy have in common: everything that
// is given or wanted for each row of logits.
#pragma once

#include <cstdint>

#include "codegen/ops/cross_entropy/problem.h"
#include "kiln/losses.h"
#include "runtime/core/call.h"
#include "runtime/core/scalar.h"
#include "templates/softmax/arguments.h"

namespace kiln::runtime {

inline constexpr std::int64_t kDefaultIgnoreIndex = -100;

inline constexpr DTypes kFloat32 = {DType::kFloat32};
inline constexpr DTypes kTargets = {DType::kFloat16, DType::kBFloat16, DType::kFloat32,
                                    DType::kInt32, DType::kInt64};

codegen::Reduction reduction_of(const kiln_reduction& given);

// Where the kernels leave the divisors of a mean and the terms of a sum, if the problem has any.
void bind_sums(const codegen::CrossEntropyProblem& problem, const Tensor& loss,
               device::Divisors* divisors, float* row_loss, float* row_z_loss,
               device::CrossEntropyArguments& arguments);

// An operator adds its own tensors to `layout` and `operands`, and finishes both.
struct LossCall {
  // Checks the shapes and values of all but the logits, their gradient, target_logit and weight.
  // The logits are `leading` by `columns`, and a row's statistics are `statistics_width` floats.
  LossCall(const kiln_cross_entropy_args& args, const kiln_call& call, Shape leading,
           std::int64_t rows, std::int64_t columns, int statistics_width, bool backward);
  LossCall(const LossCall&) = delete;
  LossCall& operator=(const LossCall&) = delete;
  ~LossCall() = default;

  // A backward call passes over these, so that it can be given the forward call's struct.
  Tensor forward_only(const char* name, const DLTensor* tensor, DTypes allowed) const {
    return {name, backward ? nullptr : tensor, allowed};
  }

  // For a tensor that is shaped as the loss is.
  void require_loss_shape(const Tensor& tensor) const;

  // There is one for each of the columns, or for each valid class. A shard has those of all.
  void bind_weight(std::int64_t columns);

  // For a backward call that needs them. A forward call's are bound already.
  void bind_given(const Tensor& classes, const Tensor& log_probs);

  // Without the fields that describe the logits.
  codegen::CrossEntropyProblem problem() const;

  // After the operator's inputs, and before its outputs.
  void check_memory();

  const kiln_cross_entropy_args& args;
  const Shape leading;
  const std::int64_t rows;
  const bool backward;
  const codegen::Reduction reduction;

  const Tensor target;
  const Tensor weight;
  const Tensor given_classes;
  const ScalarArgument temperature;
  const ScalarArgument grad_output;
  const ScalarArgument divisor;

  const Tensor statistics;
  const Tensor loss;
  const Tensor lse;
  const Tensor entropy;
  const Tensor argmax;
  const Tensor rank;
  const Tensor top_classes;
  const Tensor top_log_probs;
  const Tensor given_log_probs;
  const Tensor shard_summaries;
  const Tensor shard_summary;
  const StatusWord status;

  RowLayout layout;
  Operands operands;
  device::CrossEntropyArguments arguments{};

 private:
  void bind_options();
  void bind_classes(std::int64_t columns);
  void bind_target(std::int64_t columns);
  void bind_row_outputs(int statistics_width);
  void bind_class_lists();
  void bind_shards();
};

// What a manifest records of the call, for another that is made of it.
ManifestEntry cross_entropy_entry(const kiln_cross_entropy_args& args, const kiln_call& call,
                                  bool backward);

}  // namespace kiln::runtime
