#include <algorithm>

#include "codegen/ops/linear_divergence/problem.h"
#include "codegen/ops/linear_divergence/schedule.h"
#include "runtime/ops/cross_entropy/loss_call.h"
#include "runtime/ops/linear_cross_entropy/passes.h"
#include "runtime/ops/linear_divergence/entry.h"
#include "runtime/support/reject.h"
#include "templates/ops/linear_divergence/arguments.h"

namespace kiln::runtime {
namespace {

using Args = kiln_linear_divergence_args;
using Problem = codegen::LinearDivergenceProblem;
using codegen::Reduction;

float positive_or_one(const char* name, const float* value) {
  return value != nullptr ? checked(name, value, kPositive) : 1;
}

// The student's layer or the teacher's, as the linear loss's passes take it.
struct Head {
  struct Number {
    const char* name;
    const float* value;
  };

  Head(LinearShapes::Named input, LinearShapes::Named classifier, LinearShapes::Named given_bias,
       const DLTensor* target, std::int64_t shift)
      : shapes(input, classifier, target, shift),
        bias(given_bias.name, given_bias.tensor, kFloats) {
    if (shapes.classifier.rank() != 2) shapes.classifier.reject_shape("have two dimensions");
  }

  // cap * tanh(scale * x / cap) / temperature is a softcap and a temperature, each over the scale.
  void bind_logits(std::int64_t classes, float temperature, Number scale, Number softcap) {
    const float factor = positive_or_one(scale.name, scale.value);
    const auto over_scale = [&](const char* name, float value) {
      const float scaled = value / factor;
      if (scaled < kPositive.lowest || scaled > kPositive.highest)
        reject("{} over {} is {}, but must be {}", name, scale.name, scaled, kPositive.rule);
      return scaled;
    };
    device::CrossEntropyArguments& slots = work.arguments.slots;
    slots.target_limit = slots.valid_classes = static_cast<int>(classes);
    slots.temperature.value = over_scale("temperature", temperature);
    if (softcap.value != nullptr)
      slots.softcap = over_scale(softcap.name, checked(softcap.name, softcap.value, kPositive));
    sizes = {.rows = shapes.rows,
             .slots = shapes.slots,
             .positions = 1,
             .classes = classes,
             .converts_classifier = !shapes.gemms_can_read_classifier(),
             .has_statistics = true,  // None are saved, so they need no room.
             .max_block_rows = 0};
  }

  Problem::Head describe(const float* softcap) const {
    return {static_cast<int>(shapes.input.width()),
            shapes.input.dtype(),
            shapes.classifier.dtype(),
            bias.dtype(),
            {softcap != nullptr}};
  }

  const LinearShapes shapes;
  const Tensor bias;
  codegen::LinearCrossEntropyProblem problem;
  codegen::LinearSizes sizes{};
  LinearWork work{.problem = problem,
                  .sizes = sizes,
                  .arguments = {},
                  .all_classes = shapes.classes(),
                  .classifier = shapes.class_rows(shapes.classifier, /*has_features=*/true),
                  .bias = shapes.class_rows(bias, /*has_features=*/false)};
};

// One call. Construction checks all but its memory, which a query for the workspace leaves alone.
class CheckedCall {
 public:
  CheckedCall(const Args& args, const kiln_call& call)
      : args_(args),
        call_(call),
        reduction_(reduction_of(args.reduction)),
        student_({"input", args.input}, {"linear_weight", args.linear_weight},
                 {"linear_bias", args.linear_bias}, args.target, args.shift),
        teacher_({"teacher_input", args.teacher_input},
                 {"teacher_linear_weight", args.teacher_linear_weight},
                 {"teacher_linear_bias", args.teacher_linear_bias}, nullptr, args.shift),
        target_("target", student_.shapes.shifted_target(), kIndices),
        grad_output_("grad_output", args.grad_output, nullptr, 1),
        divisor_("divisor", args.divisor, &kNotNegative,
                 reduction_ == Reduction::kMean ? static_cast<float>(student_.shapes.slots) : 1),
        loss_("loss", args.loss, kFloat32),
        entropy_("entropy", args.entropy, kFloat32),
        grad_input_("grad_input", args.grad_input, {student_.shapes.input.dtype()}),
        grad_classifier_("grad_linear_weight", args.grad_linear_weight,
                         {student_.shapes.input.dtype(), DType::kFloat32}),
        grad_bias_("grad_linear_bias", args.grad_linear_bias, kFloats),
        beta_(checked("beta", args.beta, kFraction)) {
    bind_heads();
    bind_slots();
    describe();
  }

  // cuBLAS may not be installed, so it covers Kiln's own GEMMs too.
  WorkspaceBytes workspace_bytes(const Runtime* runtime) {
    for (Head* head : {&student_, &teacher_})
      head->sizes.uses_blas = may_use_blas(head->problem, runtime, head->shapes.input);
    const WorkspaceBytes bytes = bytes_of_route();
    student_.sizes.uses_blas = false;
    return WorkspaceBytes::covering(bytes, bytes_of_route());
  }

  void launch(Runtime& runtime) {
    const StatusWord status(call_);
    const Operands operands = check_memory(status);
    for (Head* head : {&student_, &teacher_}) {
      head->work.blas = blas_for(head->problem, runtime, head->shapes.input, call_.stream);
      head->sizes.uses_blas = head->work.blas != nullptr;
      head->work.allows_tf32 = args_.allow_tf32;
    }
    const bool is_free = call_.workspace == nullptr && call_.workspace_bytes == 0;
    const std::size_t budget = is_free ? bytes_of_route().preferred : call_.workspace_bytes;
    if (budget < scheduler().minimum_bytes() + LinearWorkspace::kSlack)
      reject("workspace_bytes is {}, but this call needs at least {}", budget,
             workspace_bytes(&runtime).minimum);
    const codegen::DivergenceSchedule schedule =
        scheduler().within(budget - LinearWorkspace::kSlack);
    const std::size_t bytes = schedule.bytes() + LinearWorkspace::kSlack;
    Workspace::check(call_, bytes, operands);
    Executor& executor = runtime.executor(operands.device(), call_.stream);
    const auto describe = [&] { return entry_with_rows(problem_, student_.shapes.rows); };
    const PublicCall scope(describe);
    const LoadedPlan& plan = executor.plan_for(problem_, {student_.shapes.rows});
    const Workspace workspace(executor.device(), call_, bytes);
    const LinearWorkspace students(workspace.at<std::byte>(0));
    const LinearWorkspace teachers(workspace.at<std::byte>(schedule.student.bytes()));
    auto* const state = students.at<device::LinearState>(schedule.student.state);
    bind_sums(student_.problem.loss, loss_, &state->divisors,
              students.at<float>(schedule.student.row_loss), nullptr,
              student_.work.arguments.slots);
    GemmLauncher launcher(plan, executor.device(), call_.stream, &state->gemms);
    enqueue(schedule, students, teachers, launcher);
  }

 private:
  WorkspaceBytes bytes_of_route() const {
    return {scheduler().minimum_bytes() + LinearWorkspace::kSlack,
            scheduler().preferred_bytes() + LinearWorkspace::kSlack};
  }

  codegen::DivergenceScheduler scheduler() const {
    return {student_.problem, student_.sizes, teacher_.problem, teacher_.sizes};
  }

  void bind_heads() {
    const LinearShapes& own = student_.shapes;
    const LinearShapes& theirs = teacher_.shapes;
    theirs.input.require_rows(own.row_shape());
    if (args_.valid_classes == nullptr && theirs.classes() != own.classes()) {
      theirs.classifier.reject_shape(fmt::format(
          "have the student's {} classes, unless valid_classes says where padding starts",
          own.classes()));
    }
    const std::int64_t most = std::min(own.classes(), theirs.classes());
    const std::int64_t classes = args_.valid_classes != nullptr ? *args_.valid_classes : most;
    if (classes < 1 || classes > most)
      reject("valid_classes is {}, but must be from 1 to the {} that both have", classes, most);
    const float temperature = positive_or_one("temperature", args_.temperature);
    student_.bind_logits(classes, temperature, {"logit_scale", args_.logit_scale},
                         {"softcap", args_.softcap});
    teacher_.bind_logits(classes, temperature, {"teacher_logit_scale", args_.teacher_logit_scale},
                         {"teacher_softcap", args_.teacher_softcap});
    own.bind_rows(grad_input_, student_.work.arguments);
    theirs.bind_rows({}, teacher_.work.arguments);
    student_.work.grad_classifier = own.class_rows(grad_classifier_, /*has_features=*/true);
    student_.work.grad_bias = own.class_rows(grad_bias_, /*has_features=*/false);
    student_.sizes.stages_classifier_gradient =
        !own.blas_can_write(grad_classifier_, args_.accumulate);
    student_.work.accumulate = args_.accumulate;
    teacher_.work.first_role = codegen::kFirstTeacherRole;
  }

  void bind_slots() {
    const Shape leading = student_.shapes.slot_shape();
    if (!loss_) reject("loss must be given");
    reduction_ == Reduction::kNone ? loss_.require_shape(leading) : loss_.require_one_element();
    if (entropy_) entropy_.require_shape(leading);

    device::CrossEntropyArguments& slots = student_.work.arguments.slots;
    RowLayout layout(leading);
    layout.add(target_, slots.target);
    grad_output_.for_each_row(reduction_ == Reduction::kNone ? leading : Shape(), layout,
                              slots.grad_output);
    slots.shape = teacher_.work.arguments.slots.shape = layout.finish();
    slots.ignore_index = args_.ignore_index != nullptr ? *args_.ignore_index : kDefaultIgnoreIndex;
    slots.loss_divisor = divisor_.for_all_rows();
    slots.z_loss_divisor = slots.loss_divisor;
    slots.entropy = entropy_.data<float>();
  }

  void describe() {
    problem_ = Problem{.student = student_.describe(args_.softcap),
                       .teacher = teacher_.describe(args_.teacher_softcap),
                       .rows = codegen::RowBucket(student_.shapes.rows),
                       .target = target_.dtype(),
                       .reduction = reduction_,
                       .divisor = {divisor_.passed()},
                       .entropy = static_cast<bool>(entropy_),
                       .grad_input = static_cast<bool>(grad_input_),
                       .grad_linear_weight = grad_classifier_.dtype(),
                       .grad_linear_bias = grad_bias_.dtype(),
                       .classes = static_cast<int>(student_.shapes.classes())}
                   .canonical();
    student_.problem = problem_.student_problem();
    teacher_.problem = problem_.teacher_problem();
  }

  Operands check_memory(const StatusWord& status) const {
    Operands operands;
    for (const Head* head : {&student_, &teacher_})
      operands.read(head->shapes.input, head->shapes.classifier, head->bias);
    operands.read(target_, grad_output_.tensor(), divisor_.tensor());
    operands.write_contiguous(loss_, entropy_);
    for (const Tensor* output : {&grad_input_, &grad_classifier_, &grad_bias_, &status.tensor()})
      operands.write(*output);
    return operands;
  }

  // With no rows there is still one block of them, so that the classifier's gradient is written.
  void enqueue(const codegen::DivergenceSchedule& schedule, LinearWorkspace students,
               LinearWorkspace teachers, GemmLauncher& launcher) {
    LinearPasses student(student_.work, schedule.student, students, launcher);
    student.prepare();
    teacher_.work.arguments.state = student.arguments().state;
    teacher_.work.arguments.order = student.arguments().order;
    LinearPasses teacher(teacher_.work, schedule.teacher, teachers, launcher);
    teacher.prepare();
    launcher.launch_if_planned(
        codegen::LinearRole::kChooseScale, 1,
        device::DivergenceArguments{student.arguments(), teacher.arguments(), beta_});

    const codegen::LinearPass& pass = schedule.student.passes().front();
    const codegen::LinearPass& teachers_pass = schedule.teacher.passes().front();
    for (std::int64_t row = 0; row == 0 || row < student_.sizes.rows; row += pass.block_rows) {
      const LinearPasses::Block block{.first_row = row, .position = 0, .first_class = 0};
      student.begin_block(pass, block);
      for (int first = 0; first < student.arguments().block_rows.most;
           first += static_cast<int>(pass.logit_rows)) {
        teacher.begin_block(teachers_pass, {row + first, 0, 0});
        const device::DivergenceArguments part{student.form_logits(pass, first),
                                               teacher.form_logits(teachers_pass, 0), beta_};
        launcher.launch(codegen::kDivergeRows, part.student.packed_input.rows, part);
      }
      student.add_gradients(pass, block);
    }
    student.clear_padding();
    launcher.launch_if_planned(codegen::LinearRole::kTotalLoss, 1, student.arguments().slots);
  }

  const Args& args_;
  const kiln_call& call_;
  const Reduction reduction_;
  Head student_;
  Head teacher_;
  const Tensor target_;
  const ScalarArgument grad_output_;
  const ScalarArgument divisor_;
  const Tensor loss_;
  const Tensor entropy_;
  const Tensor grad_input_;
  const Tensor grad_classifier_;
  const Tensor grad_bias_;
  const float beta_;
  Problem problem_;
};

}  // namespace

void linear_divergence(Runtime& runtime, const Args& args, const kiln_call& call,
                       bool /*backward*/) {
  CheckedCall(args, call).launch(runtime);
}

WorkspaceBytes linear_divergence_workspace_bytes(const Runtime* runtime, const Args& args,
                                                 bool /*backward*/) {
  const kiln_call no_call{};
  return CheckedCall(args, no_call).workspace_bytes(runtime);
}

}  // namespace kiln::runtime
