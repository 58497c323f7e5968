#pragma once

#include <string_view>

#include "codegen/ops/linear_cross_entropy/problem.h"

namespace kiln::codegen {

// A plan has the student's kernels under their LinearRole, and the teacher's under that plus this.
inline constexpr int kFirstTeacherRole = kLinearRoles;

// What takes the place of the linear loss's row kernel.
inline constexpr LinearRole kDivergeRows = LinearRole::kFinishRows;

struct LinearDivergenceProblem {
  static constexpr std::string_view kOperator = "linear_divergence";

  // A model's last layer.
  struct Head {
    int features = 0;
    DType dtype = DType::kBFloat16;
    DType linear_weight = DType::kNone;
    DType linear_bias = DType::kNone;
    Passed softcap = {};
  };

  Head student = {};
  Head teacher = {};
  RowBucket rows = {};
  DType target = DType::kNone;
  Reduction reduction = Reduction::kMean;
  Passed divisor = {};
  bool entropy = false;
  bool grad = false;
  bool grad_input = false;
  DType grad_linear_weight = DType::kNone;
  DType grad_linear_bias = DType::kNone;
  int classes = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("classes", self.classes, "rows of the student's classifier");
    visit("features", self.student.features, "width of the student's input and classifier");
    visit("dtype", self.student.dtype, "type of its input: fp16, bf16 or fp32");
    visit("linear_weight", self.student.linear_weight,
          "fp32 for a master classifier; none means the input's type");
    visit("linear_bias", self.student.linear_bias, "type of its bias, or none");
    visit("softcap", self.student.softcap, "it has a softcap");
    visit("teacher_features", self.teacher.features, "the teacher's width; 0 means the student's");
    visit("teacher_dtype", self.teacher.dtype, "type of the teacher's input");
    visit("teacher_linear_weight", self.teacher.linear_weight, "as linear_weight");
    visit("teacher_linear_bias", self.teacher.linear_bias, "as linear_bias");
    visit("teacher_softcap", self.teacher.softcap, "as softcap");
    visit("rows", self.rows, "number of rows; only its bucket matters");
    visit("target", self.target, "int32 or int64 if a target says which rows count, or none");
    visit("reduction", self.reduction, "mean, sum or none");
    visit("divisor", self.divisor, "the mean's divisor is passed");
    visit("entropy", self.entropy, "the student's entropy is wanted");
    visit("grad", self.grad, "gradients are written too");
    visit("grad_input", self.grad_input,
          "the input's gradient is wanted; grad with none of these three means all");
    visit("grad_linear_weight", self.grad_linear_weight,
          "type of the classifier's gradient, or none");
    visit("grad_linear_bias", self.grad_linear_bias, "type of the bias's gradient, or none");
  }

  LinearDivergenceProblem canonical() const;
  LinearDivergenceProblem fallback() const { return *this; }

  // The linear losses whose kernels and buffers it borrows. Each keeps its fp32 logits.
  LinearCrossEntropyProblem student_problem() const;
  LinearCrossEntropyProblem teacher_problem() const;

  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
