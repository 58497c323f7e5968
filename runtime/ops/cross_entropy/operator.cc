#include <memory>
#include <utility>

#include "codegen/ops/cross_entropy/problem.h"
#include "runtime/ops/cross_entropy/entry.h"
#include "runtime/ops/cross_entropy/loss_options.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;
using Problem = codegen::CrossEntropyProblem;

class CrossEntropyOperator : public OperatorWith<Problem, LossOptions> {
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
        std::make_shared<const LossOptions>(codegen::with_settings(LossOptions{}, settings));
    kiln_cross_entropy_args args{};
    args.logits = tensors.input("logits");
    args.target_logit = tensors.input("target_logit");
    options->bind_inputs(tensors, args);
    // It checks the logits too.
    const std::size_t workspace_bytes =
        cross_entropy_workspace_bytes(nullptr, args, options->backward).preferred;
    const Tensor logits("logits", args.logits, kFloats);
    const Shape shape = logits.shape();
    options->bind_outputs(tensors, shape.first(shape.size() - 1),
                          Problem::statistics_width(/*is_shard=*/false), args);
    if (options->grad || options->backward)
      args.grad_logits =
          tensors.output("grad_logits", logits.dtype(), {shape.begin(), shape.end()});
    return {[options, args](Runtime& runtime, const kiln_call& call) {
              cross_entropy(runtime, args, call, options->backward);
            },
            [workspace_bytes](const Runtime&) { return workspace_bytes; }};
  }

  Example example(const Settings& settings) const override {
    Problem given = with_settings(Problem{}, settings);
    const Problem problem = given.canonical();
    if (problem.strided) reject("no example has strided classes");
    given.alignment = codegen::Alignment::kAligned;
    // The gradient is well aligned, so logits that are not lie otherwise than it does.
    const bool is_misaligned = given.canonical().alignment != problem.alignment;
    if (is_misaligned && problem.grad != (problem.alignment == codegen::Alignment::kAny))
      reject("no example has this alignment");
    const std::int64_t rows = example_rows(settings);
    Example example;
    example.inputs = {
        {"logits",
         problem.dtype,
         {rows, problem.classes},
         RandomInput::Distribution::kNormal,
         2,
         {},
         is_misaligned},
        {"target_logit", problem.target_logit, {rows}, RandomInput::Distribution::kNormal, 2}};
    complete_example(problem, rows, example);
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

std::vector<const Operator*> cross_entropy_operators() {
  static const CrossEntropyOperator op;
  return {&op};
}

}  // namespace kiln::runtime
