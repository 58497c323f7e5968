#include "codegen/ops/linear_divergence/problem.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "templates/ops/linear_divergence/arguments.h"

namespace kiln::codegen {
namespace {

using Problem = LinearDivergenceProblem;
using Linear = LinearCrossEntropyProblem;
using enum LinearRole;

// The temperature carries the logit scale too. With no target, the GEMM treats every class alike.
Linear logits_of(const Problem& problem, const Problem::Head& head, bool entropy) {
  return Linear{.loss = {.classes = problem.classes,
                         .rows = problem.rows,
                         .dtype = head.dtype,
                         .target = DType::kNone,
                         .softcap = head.softcap,
                         .temperature = {true},
                         .entropy = entropy},
                .features = head.features,
                .linear_weight = head.linear_weight,
                .linear_bias = head.linear_bias,
                .keeps_logits = true}
      .canonical();
}

void borrow(const Plan& from, std::initializer_list<LinearRole> roles, int first_role, Plan& plan) {
  for (Launch launch : from.launches) {
    if (std::ranges::find(roles, static_cast<LinearRole>(launch.role)) == roles.end()) continue;
    launch.role += first_role;
    plan.launches.push_back(std::move(launch));
  }
}

Launch own_launch(const Problem& problem, const DeviceProfile& profile, LinearRole role,
                  KernelSpec kernel, int rows_per_block) {
  kernel.set_type("Element", problem.student.dtype);
  const CrossEntropyProblem loss = problem.student_problem().loss;
  loss.declare_target(kernel);
  loss.declare_options(kernel);
  kernel.set_flag("kGradient", problem.grad);
  return {.kernel = std::move(kernel),
          .rows_per_group = rows_per_block,
          .overlaps_previous = profile.overlaps_launches,
          .role = static_cast<int>(role)};
}

}  // namespace

Linear Problem::student_problem() const {
  Linear linear = logits_of(*this, student, entropy);
  linear.loss.target = target;
  linear.loss.grad = grad;
  linear.grad_input = grad_input;
  linear.grad_linear_weight = grad_linear_weight;
  linear.grad_linear_bias = grad_linear_bias;
  linear = linear.canonical();
  // This loss exists even with no target.
  linear.loss.reduction = reduction;
  linear.loss.divisor = divisor;
  return linear;
}

Linear Problem::teacher_problem() const { return logits_of(*this, teacher, /*entropy=*/false); }

Problem Problem::canonical() const {
  require(!is_float(target), "target must be int32, int64 or none");
  require(!divisor || reduction == Reduction::kMean, "divisor needs the reduction mean");
  Problem problem = *this;
  if (teacher.features == 0) problem.teacher.features = student.features;
  const Linear linear = student_problem();
  problem.student.linear_weight = linear.linear_weight;
  problem.teacher.linear_weight = problem.teacher_problem().linear_weight;
  problem.grad = linear.loss.grad;
  problem.grad_input = linear.grad_input;
  problem.grad_linear_weight = linear.grad_linear_weight;
  problem.grad_linear_bias = linear.grad_linear_bias;
  return problem;
}

Plan Problem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  // The two GEMMs of the logits share a configuration, unless only one can use tensor cores.
  const bool is_alike = (student.dtype == DType::kFloat32) == (teacher.dtype == DType::kFloat32);
  const Plan whole = student_problem().plan(profile, overrides);
  const Plan students = logits_of(*this, student, entropy).plan(profile, overrides);
  const Plan teachers = teacher_problem().plan(profile, is_alike ? overrides : Settings{});

  Plan plan{.launches = {}, .config = whole.config, .space = whole.space};
  borrow(whole,
         {kDivisors, kSelectRows, kTotalLoss, kInputGradient, kFinishInputGradient,
          kClassifierGradient, kRoundClassifierSums, kBiasGradient},
         0, plan);
  const auto of_logits = {kConvertBias, kPackClasses, kPackRows, kSummariseLogits,
                          kSummariseProduct};
  borrow(students, of_logits, 0, plan);
  borrow(teachers, of_logits, kFirstTeacherRole, plan);
  plan.launches.push_back(own_launch(*this, profile, kDivergeRows,
                                     {.entry_point = "kiln_diverge_rows",
                                      .header = "ops/linear_divergence/diverge_rows.cuh",
                                      .instance = "DivergeRows",
                                      .threads = 512,
                                      .resident_blocks = 2,
                                      .argument_bytes = sizeof(device::DivergenceArguments)},
                                     1));
  if (grad && student.dtype == DType::kFloat16) {
    plan.launches.push_back(own_launch(*this, profile, kChooseScale,
                                       {.entry_point = "kiln_choose_divergence_scale",
                                        .header = "ops/linear_divergence/choose_scale.cuh",
                                        .instance = "ChooseDivergenceScale",
                                        .threads = 1024,
                                        .argument_bytes = sizeof(device::DivergenceArguments)},
                                       0));
  }
  return plan;
}

}  // namespace kiln::codegen
