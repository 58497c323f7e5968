#include "runtime/ops/cross_entropy.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "codegen/cross_entropy.h"
#include "runtime/ops/reject.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {
namespace {

using codegen::Reduction;
using codegen::Settings;
using Problem = codegen::CrossEntropyProblem;

struct CallOptions {
  Reduction reduction = Reduction::kMean;
  std::int64_t ignore_index = -100;
  std::optional<float> label_smoothing;
  std::optional<float> softcap;
  std::optional<float> temperature;
  std::optional<float> z_loss;
  std::optional<std::int64_t> valid_classes;
  std::optional<float> divisor;
  bool batch_invariant = false;
  bool grad = false;
  bool statistics = false;
  bool backward = false;
  bool entropy = false;
  bool argmax = false;
  bool rank = false;
  std::optional<int> top_k;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("reduction", self.reduction, "mean, sum or none");
    visit("ignore_index", self.ignore_index, "the target of rows that do not count");
    visit("label_smoothing", self.label_smoothing, "share of the target spread over all classes");
    visit("softcap", self.softcap, "logits become softcap * tanh(logit / softcap)");
    visit("temperature", self.temperature, "divides the logits, after softcap");
    visit("z_loss", self.z_loss, "adds z_loss * lse^2 to each row's loss");
    visit("valid_classes", self.valid_classes, "columns from this one on are padding");
    visit("divisor", self.divisor, "replaces the divisor of a mean");
    visit("batch_invariant", self.batch_invariant, "a row's results do not depend on its batch");
    visit("grad", self.grad, "write grad_logits too");
    visit("statistics", self.statistics, "write statistics too, for --backward");
    visit("backward", self.backward, "write grad_logits alone, from the input's statistics");
    visit("entropy", self.entropy, "write entropy too");
    visit("argmax", self.argmax, "write argmax too");
    visit("rank", self.rank, "write the target's rank too");
    visit("top_k", self.top_k, "write top_classes and top_log_probs for this many classes");
  }
};

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

// The result points into `options`.
kiln_cross_entropy_args bind_inputs(const TensorSet& tensors, const CallOptions& options) {
  kiln_cross_entropy_args args{};
  args.logits = tensors.input("logits");
  args.target = tensors.input("target");
  args.weight = tensors.input("weight");
  args.target_logit = tensors.input("target_logit");
  args.given_classes = tensors.input("given_classes");
  args.reduction = static_cast<kiln_reduction>(options.reduction);
  args.ignore_index = &options.ignore_index;
  args.label_smoothing = pointer_to(options.label_smoothing);
  args.softcap = pointer_to(options.softcap);
  args.temperature = {pointer_to(options.temperature), tensors.input("temperature")};
  args.z_loss = pointer_to(options.z_loss);
  args.valid_classes = pointer_to(options.valid_classes);
  args.divisor = {pointer_to(options.divisor), tensors.input("divisor")};
  args.grad_output.tensor = tensors.input("grad_output");
  args.batch_invariant = options.batch_invariant;
  if (options.backward) args.statistics = tensors.input("statistics");
  return args;
}

void bind_outputs(TensorSet& tensors, const CallOptions& options, kiln_cross_entropy_args& args) {
  const Tensor logits("logits", args.logits, kFloats);
  const auto per_row = [&](const char* name, DType dtype, std::optional<std::int64_t> width = {}) {
    std::vector<std::int64_t> shape(logits.shape().begin(), logits.shape().end() - 1);
    if (width) shape.push_back(*width);
    return tensors.output(name, dtype, std::move(shape));
  };
  if (options.grad || options.backward)
    args.grad_logits = per_row("grad_logits", logits.dtype(), logits.width());
  if (options.backward) return;
  if (args.target != nullptr) {
    args.loss = options.reduction == Reduction::kNone ? per_row("loss", DType::kFloat32)
                                                      : tensors.output("loss", DType::kFloat32, {});
  }
  args.lse = per_row("lse", DType::kFloat32);
  if (options.statistics) args.statistics = per_row("statistics", DType::kFloat32, 2);
  if (options.entropy) args.entropy = per_row("entropy", DType::kFloat32);
  if (options.argmax) args.argmax = per_row("argmax", DType::kInt64);
  if (options.rank) args.rank = per_row("rank", DType::kInt64);
  if (options.top_k) {
    if (*options.top_k < 0 || *options.top_k > device::kMaxTopK) {
      reject("top_k is {}, but must be from 0 to {}", *options.top_k, device::kMaxTopK);
    }
    args.top_classes = per_row("top_classes", DType::kInt64, options.top_k);
    args.top_log_probs = per_row("top_log_probs", DType::kFloat32, options.top_k);
  }
  if (const Tensor given("given_classes", args.given_classes, kIndices); given) {
    const std::int64_t count = given.require_rows(logits.shape().first(logits.rank() - 1));
    args.given_log_probs = per_row("given_log_probs", DType::kFloat32, count);
  }
}

std::vector<RandomInput> example_inputs(const Problem& problem, std::int64_t rows) {
  using enum RandomInput::Distribution;
  const std::int64_t classes = problem.classes;
  const auto limit = static_cast<double>(classes);
  std::vector<RandomInput> inputs = {
      {"logits", problem.dtype, {rows, classes}, kNormal, 2},
      is_index(problem.target)
          ? RandomInput{"target", problem.target, {rows}, kUniform, limit}
          : RandomInput{"target", problem.target, {rows, classes}, kUniform, 2 / limit},
      {"weight", problem.weight, {classes}, kUniform, 2},
      {"target_logit", problem.target_logit, {rows}, kNormal, 2},
      {"given_classes", problem.given_classes, {rows, 4}, kUniform, limit},
  };
  std::erase_if(inputs, [](const RandomInput& input) { return input.dtype == DType::kNone; });
  return inputs;
}

CallOptions example_options(const Problem& problem, std::int64_t rows) {
  const auto when = [](codegen::Passed passed, auto value) {
    return passed ? std::optional(value) : std::nullopt;
  };
  return {.reduction = problem.reduction,
          .label_smoothing = when(problem.label_smoothing, 0.1F),
          .softcap = when(problem.softcap, 30.0F),
          .temperature = when(problem.temperature, 0.7F),
          .z_loss = when(problem.z_loss, 1e-4F),
          .valid_classes = when(problem.valid_classes, std::int64_t{problem.classes}),
          .divisor = when(problem.divisor, static_cast<float>(rows)),
          .batch_invariant = problem.batch_invariant,
          .grad = problem.grad,
          .backward = problem.backward,
          .entropy = problem.entropy,
          .argmax = problem.argmax,
          .rank = problem.rank,
          .top_k = when(problem.top_k, std::min(20, problem.classes))};
}

class CrossEntropyOperator : public OperatorWith<Problem, CallOptions> {
 public:
  std::string_view summary() const override {
    return "Cross entropy of logits, with its gradient and statistics";
  }

  std::vector<std::string> input_names() const override {
    return {"logits",  "target",       "weight",        "grad_output", "temperature",
            "divisor", "target_logit", "given_classes", "statistics"};
  }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    const auto options =
        std::make_shared<const CallOptions>(codegen::with_settings(CallOptions{}, settings));
    kiln_cross_entropy_args args = bind_inputs(tensors, *options);
    const std::size_t workspace_bytes = cross_entropy_workspace_bytes(args);  // Checks the logits.
    bind_outputs(tensors, *options, args);
    return {[options, args](Runtime& runtime, const kiln_call& call) {
              (options->backward ? cross_entropy_backward : cross_entropy)(runtime, args, call);
            },
            workspace_bytes};
  }

  Example example(const Settings& settings) const override {
    const Problem given = with_settings(Problem{}, settings);
    if (given.alignment != codegen::Alignment::kAligned)
      reject("an example's alignment follows from its width");
    const Problem problem = given.canonical();
    std::int64_t rows = 8192;
    if (settings.contains("rows")) codegen::parse("rows", settings.at("rows"), rows);

    CallOptions options = example_options(problem, rows);
    Example example{example_inputs(problem, rows), codegen::settings_of(options), std::nullopt};
    if (options.backward) {
      options.grad = options.backward = false;
      options.statistics = true;
      example.earlier_options = codegen::settings_of(options);
    }
    return example;
  }

  std::vector<Benchmark> benchmarks() const override {
    constexpr auto kShapes =
        std::to_array<std::pair<const char*, const char*>>({{"262144", "1024"},
                                                            {"65536", "8192"},
                                                            {"16384", "32768"},
                                                            {"16384", "50257"},
                                                            {"8192", "128256"},
                                                            {"4096", "262144"}});
    std::vector<Benchmark> all;
    for (const Settings& mode :
         {Settings{}, Settings{{"grad", "true"}}, Settings{{"backward", "true"}}}) {
      for (const auto& [rows, classes] : kShapes) {
        all.push_back({mode});
        all.back().problem.insert({{"rows", rows}, {"classes", classes}});
      }
    }
    for (const char* reduction : {"mean", "none"}) {
      for (const char* rows : {"1", "32"}) {
        all.push_back({{{"rows", rows}, {"classes", "128256"}, {"reduction", reduction}},
                       /*from_graph=*/true});
      }
    }
    return all;
  }
};

}  // namespace

const Operator& cross_entropy_operator() {
  static const CrossEntropyOperator op;
  return op;
}

}  // namespace kiln::runtime
