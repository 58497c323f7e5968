#include "runtime/registry/operator.h"

#include <cmath>
#include <memory>
#include <utility>

#include "codegen/ops/sample/problem.h"
#include "runtime/ops/sample/entry.h"
#include "runtime/ops/sample/options.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::LinearSampleProblem;
using codegen::SampleProblem;
using codegen::Settings;
using enum RandomInput::Distribution;

struct Options : SampleOptions {
  bool log_prob = false;
  bool lse = false;
  bool score = false;
  std::int64_t top_count = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    SampleOptions::fields(self, visit);
    visit("log_prob", self.log_prob, "write the token's log-probability too");
    visit("lse", self.lse, "write the log-sum-exp too");
    visit("score", self.score, "write the token's score too");
    visit("top_count", self.top_count, "write so many of the best classes too");
  }
};

std::vector<std::string> with_settings_names(std::vector<std::string> names) {
  names.insert(names.end(),
               {"penalty_classes", "penalty_factors", "penalty_addends", "allowed", "temperature",
                "row_top_k", "top_p", "min_p", "row_seed", "row_seed_offset"});
  return names;
}

// `args` has the source of the logits already, and `source` is the matrix with their rows.
template <class Args, class Enqueue, class Query>
BoundCall bind_draw(Args args, const Tensor& source, TensorSet& tensors, const Settings& settings,
                    Enqueue enqueue, Query query) {
  if (!source || source.rank() != 2) reject("{} must be given, and be a matrix", source.name());
  const auto options = std::make_shared<const Options>(codegen::with_settings(Options{}, settings));
  options->copy_to(args);
  args.penalty_classes = tensors.input("penalty_classes");
  args.penalty_factors = tensors.input("penalty_factors");
  args.penalty_addends = tensors.input("penalty_addends");
  args.allowed = tensors.input("allowed");
  args.temperature.tensor = tensors.input("temperature");
  args.row_top_k = tensors.input("row_top_k");
  args.top_p.tensor = tensors.input("top_p");
  args.min_p.tensor = tensors.input("min_p");
  args.row_seed = tensors.input("row_seed");
  args.row_seed_offset = tensors.input("row_seed_offset");

  const std::int64_t rows = source.shape()[0];
  args.token = tensors.output("token", DType::kInt64, {rows});
  if (options->log_prob) args.log_prob = tensors.output("log_prob", DType::kFloat32, {rows});
  if (options->lse) args.lse = tensors.output("lse", DType::kFloat32, {rows});
  if (options->score) args.score = tensors.output("score", DType::kFloat32, {rows});
  if (const std::int64_t count = options->top_count) {
    if (count < 0 || count > 256) reject("top_count is {}, but must be from 0 to 256", count);
    args.top_classes = tensors.output("top_classes", DType::kInt64, {rows, count});
    args.top_log_probs = tensors.output("top_log_probs", DType::kFloat32, {rows, count});
  }
  return {[args, enqueue, options](Runtime& runtime, const kiln_call& call) {
            enqueue(runtime, args, call, /*backward=*/false);
          },
          [args, query, options](const Runtime& runtime) {
            return query(&runtime, args, /*backward=*/false).preferred;
          }};
}

std::int64_t rows_in(const Settings& settings) {
  std::int64_t rows = 2048;
  if (settings.contains("rows")) codegen::parse("rows", settings.at("rows"), rows);
  return rows;
}

Example example_of(const SampleProblem& problem, std::int64_t rows) {
  constexpr std::int64_t kPenalties = 256;
  Example example;
  example.inputs.push_back({"row_seed", DType::kInt64, {rows}, kUniform, 1 << 24});
  example.options = {{"temperature", "0.8"},
                     {"log_prob", codegen::text_of(problem.log_prob)},
                     {"batch_invariant", codegen::text_of(problem.batch_invariant)}};
  if (problem.softcap) example.options["softcap"] = "30";
  if (problem.valid_classes) example.options["valid_classes"] = codegen::text_of(problem.classes);
  if (problem.selects) example.options.insert({{"top_k", "50"}, {"top_p", "0.9"}});
  if (problem.allowed) {
    example.inputs.push_back({"allowed",
                              DType::kInt32,
                              {rows, codegen::ceil_div(problem.classes, 32)},
                              kUniform,
                              1 << 24});
  }
  if (problem.penalties) {
    example.inputs.push_back({"penalty_classes",
                              DType::kInt64,
                              {rows, kPenalties},
                              kUniform,
                              static_cast<double>(problem.classes)});
    example.inputs.push_back({"penalty_addends", DType::kFloat32, {rows, kPenalties}, kNormal, 1});
  }
  return example;
}

std::vector<Benchmark> benchmarks_of(Settings problem) {
  std::vector<Benchmark> all;
  for (const char* rows : {"8", "256"}) {
    for (const char* selects : {"false", "true"}) {
      problem["rows"] = rows;
      problem["selects"] = selects;
      all.push_back({problem});
    }
  }
  return all;
}

class SampleOperator : public OperatorWith<SampleProblem, Options> {
 public:
  std::string_view summary() const override { return "A token drawn from each row of logits"; }
  std::vector<std::string> input_names() const override { return with_settings_names({"logits"}); }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    kiln_sample_args args = {};
    args.logits = tensors.input("logits");
    return bind_draw(args, {"logits", args.logits, kFloats}, tensors, settings, sample,
                     sample_workspace_bytes);
  }

  Example example(const Settings& settings) const override {
    const SampleProblem problem = with_settings(SampleProblem{}, settings).canonical();
    const std::int64_t rows = rows_in(settings);
    Example example = example_of(problem, rows);
    example.inputs.push_back({"logits", problem.dtype, {rows, problem.classes}, kNormal, 2});
    return example;
  }

  std::vector<Benchmark> benchmarks() const override {
    return benchmarks_of({{"classes", "128256"}});
  }
};

class LinearSampleOperator : public OperatorWith<LinearSampleProblem, Options> {
 public:
  std::string_view summary() const override { return "A classifier fused with sampling"; }

  std::vector<std::string> input_names() const override {
    return with_settings_names({"input", "linear_weight", "linear_bias"});
  }

  BoundCall bind(TensorSet& tensors, const Settings& settings) const override {
    kiln_linear_sample_args args = {};
    args.input = tensors.input("input");
    args.linear_weight = tensors.input("linear_weight");
    args.linear_bias = tensors.input("linear_bias");
    return bind_draw(args, {"input", args.input, kFloats}, tensors, settings, linear_sample,
                     linear_sample_workspace_bytes);
  }

  Example example(const Settings& settings) const override {
    const auto [draw, features, bias] = with_settings(LinearSampleProblem{}, settings).canonical();
    const std::int64_t rows = rows_in(settings);
    const std::int64_t width = codegen::round_up(features, 8);
    Example example = example_of(draw, rows);
    example.inputs.push_back({"input", draw.dtype, {rows, width}, kNormal, 1});
    example.inputs.push_back(
        {"linear_weight", draw.dtype, {draw.classes, width}, kNormal, 2 / std::sqrt(width)});
    if (bias != DType::kNone)
      example.inputs.push_back({"linear_bias", bias, {draw.classes}, kNormal, 1});
    example.gemms.push_back({draw.dtype, rows, draw.classes, width, false, false});
    return example;
  }

  std::vector<Benchmark> benchmarks() const override {
    return benchmarks_of({{"classes", "128256"}, {"features", "2048"}});
  }
};

}  // namespace

std::vector<const Operator*> sample_operators() {
  static const SampleOperator plain;
  static const LinearSampleOperator linear;
  return {&plain, &linear};
}

}  // namespace kiln::runtime
