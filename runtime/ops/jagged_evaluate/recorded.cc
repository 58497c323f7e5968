#include "runtime/ops/jagged_evaluate/recorded.h"

#include <algorithm>
#include <set>
#include <string>

#include "runtime/ops/jagged_evaluate/entry.h"
#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_evaluate/formulas.h"
#include "runtime/ops/jagged_evaluate/gradient_routes.h"
#include "runtime/ops/jagged_evaluate/jagged_calls.h"
#include "runtime/ops/jagged_evaluate/operators.h"

namespace kiln::runtime {
namespace {

template <class Args>
Inspection inspect_call(const Args& args, [[maybe_unused]] bool backward) {
  if constexpr (requires { requests_for(args, backward); }) {
    return inspect(requests_for(args, backward));
  } else {
    return inspect(requests_for(args));
  }
}

Inspection inspect_expression(const kiln_jagged_evaluate_args& args, bool /*backward*/) {
  const Expansion expansion(args);
  Inspection inspection = inspect(requests_for(args, expansion));
  for (const codegen::AnyProblem& route : gradient_routes(args))
    inspection.companions.push_back(route);
  return inspection;
}

std::string_view function_of(std::string_view formula) {
  return formula.substr(0, formula.find('.'));
}

std::vector<RecordedOperator> make_operators() {
  std::vector<RecordedOperator> all;
  const auto add = [&]<class Args>(std::string_view name, Args fixed, JaggedFunction<Args> function,
                                   RecordedOperator::Alias alias = {}) {
    all.emplace_back(std::string(name), fixed, function, std::move(alias));
  };
  add("jagged_validate", kiln_jagged_validate_args{}, {inspect_call, jagged_validate});
  for (const char* name : {"jagged_copy", "jagged_to_padded", "jagged_from_padded"})
    add(name, kiln_jagged_copy_args{}, {inspect_call, jagged_copy});
  for (const JaggedName& op : kJaggedNames) {
    if (op.family == JaggedFamily::kReduction) {
      kiln_jagged_reduce_args args{};
      args.op = static_cast<kiln_reducer>(op.op);
      add(op.name, args, {inspect_call, jagged_reduce, jagged_reduce_workspace_bytes, true});
    } else if (op.normalizes()) {
      kiln_jagged_normalize_args args{};
      args.op = static_cast<kiln_normalizer>(op.op);
      add(op.name, args, {inspect_call, jagged_normalize, jagged_normalize_workspace_bytes, true});
    }
  }

  const JaggedFunction<kiln_jagged_evaluate_args> evaluation = {inspect_expression, jagged_evaluate,
                                                                jagged_evaluate_workspace_bytes};
  for (const char* name : {"jagged_pointwise", "jagged_evaluate"})
    add(name, kiln_jagged_evaluate_args{}, evaluation);
  std::set<std::string> functions;
  for (const auto& [name, text] : formulas()) functions.emplace(function_of(name));
  for (const std::string& function : functions) {
    add("jagged_" + function, kiln_jagged_evaluate_args{}, evaluation,
        {"step", "expression", kFormulaMark + function + "."});
  }
  return all;
}

const RecordedOperator& named(std::string_view name) {
  return *std::ranges::find(recorded_operators(), name, &RecordedOperator::name);
}

}  // namespace

const std::vector<RecordedOperator>& recorded_operators() {
  // Never destroyed, as other threads may still make calls while the process exits.
  static const auto* const all = new std::vector(make_operators());
  return *all;
}

codegen::AnyProblem recorded_call(std::string_view op, const codegen::Settings& fields) {
  return named(op).problem(fields);
}

ManifestEntry entry_for(const kiln_jagged_validate_args& args, bool backward) {
  return named("jagged_validate").entry_for(args, backward);
}

ManifestEntry entry_for(const kiln_jagged_copy_args& args, bool backward) {
  const char* const name = args.out.offsets == nullptr     ? "jagged_to_padded"
                           : args.input.offsets == nullptr ? "jagged_from_padded"
                                                           : "jagged_copy";
  return named(name).entry_for(args, backward);
}

ManifestEntry entry_for(const kiln_jagged_evaluate_args& args, bool backward) {
  const std::string_view text = args.expression;
  if (text.starts_with(kFormulaMark) && formulas().contains(text.substr(1)))
    return named("jagged_" + std::string(function_of(text.substr(1)))).entry_for(args, backward);
  const bool is_pointwise = GradientText::parse(text) ||
                            (args.dims.count == 0 && text.find('[') == std::string_view::npos);
  return named(is_pointwise ? "jagged_pointwise" : "jagged_evaluate").entry_for(args, backward);
}

ManifestEntry entry_for(const kiln_jagged_reduce_args& args, bool backward) {
  const auto is_its = [&](const JaggedName& op) { return op.is_reducer(args.op); };
  return named(std::ranges::find_if(kJaggedNames, is_its)->name).entry_for(args, backward);
}

ManifestEntry entry_for(const kiln_jagged_normalize_args& args, bool backward) {
  const auto is_its = [&](const JaggedName& op) { return op.normalizes() && op.op == args.op; };
  return named(std::ranges::find_if(kJaggedNames, is_its)->name).entry_for(args, backward);
}

}  // namespace kiln::runtime
