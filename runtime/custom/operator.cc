#include "runtime/custom/operator.h"

#include <bit>
#include <deque>
#include <limits>
#include <nlohmann/json.hpp>

#include "codegen/custom/problem.h"

namespace kiln::runtime {

using namespace codegen::custom;
using codegen::Settings;

namespace {

using Json = nlohmann::ordered_json;

Json steps_of(const Declaration& op, const Formula& formula) {
  Json steps = Json::array();
  for (const Formula::Step& step : formula.steps()) {
    using enum Formula::Step::Kind;
    steps.push_back(step.kind == kNumber   ? Json(step.which)
                    : step.kind == kSymbol ? Json(op.symbols[step.which].name)
                                           : Json::array({step.function(), step.operands}));
  }
  return steps;
}

Json describe(const Declaration& op) {
  Json all = {{"name", op.name},          {"summary", op.summary},     {"backward", op.backward},
              {"inputs", Json::object()}, {"scalars", Json::object()}, {"outputs", Json::object()}};
  for (const TensorField& tensor : op.tensors) {
    Json& entry = all[tensor.is_output ? "outputs" : "inputs"][tensor.name];
    entry = {{"type", tensor.type ? op.symbols[*tensor.type].name : codegen::text_of(tensor.dtype)},
             {"leading", tensor.leading ? op.symbols[*tensor.leading].name : ""},
             {"shape", Json::array()}};
    for (const Formula& extent : tensor.shape) entry["shape"].push_back(steps_of(op, extent));
  }
  for (const Symbol& symbol : op.symbols) {
    if (symbol.kind != Symbol::Kind::kScalar) continue;
    all["scalars"][symbol.name] = {
        {"type", codegen::text_of(symbol.dtype)},
        {"default", symbol.fallback ? symbol.text_of(*symbol.fallback) : ""}};
  }
  return all;
}

// The arguments of a call, with the numbers that they point to.
struct BoundOperands {
  std::vector<kiln_operand> inputs;
  std::vector<kiln_operand> outputs;
  std::deque<double> reals;
  std::deque<std::int64_t> integers;

  void add_scalar(const Symbol& symbol, std::int64_t value) {
    kiln_number number = {};
    if (is_float(symbol.dtype)) {
      number.real = &reals.emplace_back(std::bit_cast<float>(static_cast<std::uint32_t>(value)));
    } else {
      number.integer = &integers.emplace_back(value);
    }
    inputs.push_back({symbol.name.c_str(), {}, number});
  }
};

kiln_operand operand_for(const TensorField& field, const DLTensor* tensor) {
  return {field.name.c_str(), {tensor, nullptr, nullptr, 0}, {}};
}

kiln_operands list_of(const std::vector<kiln_operand>& items) {
  return {items.data(), items.size()};
}

}  // namespace

CustomOperator::CustomOperator(Declaration declaration)
    : declaration_(std::make_shared<const Declaration>(std::move(declaration))),
      description_(describe(*declaration_).dump()) {}

std::string_view CustomOperator::summary() const {
  return declaration_->summary.empty() ? std::string_view("A custom operator")
                                       : declaration_->summary;
}

std::vector<codegen::Field> CustomOperator::problem_fields() const {
  return codegen::describe(with<Call>({}));
}

codegen::AnyProblem CustomOperator::problem(const Settings& fields) const {
  const Call call = with<Call>(fields);
  declaration_->check_constraints(call.values, declaration_->planned);
  return codegen::AnyProblem(call);
}

std::vector<std::string> CustomOperator::input_names() const {
  std::vector<std::string> names;
  for (const TensorField& tensor : declaration_->tensors) {
    if (!tensor.is_output) names.push_back(tensor.name);
  }
  return names;
}

std::vector<codegen::Field> CustomOperator::option_fields() const {
  std::vector<codegen::Field> fields;
  for (const Symbol& symbol : declaration_->symbols) {
    if (symbol.kind != Symbol::Kind::kScalar) continue;
    fields.push_back({symbol.name, symbol.help,
                      symbol.fallback ? symbol.text_of(*symbol.fallback) : "",
                      symbol.dtype == DType::kBool});
  }
  return fields;
}

BoundCall CustomOperator::bind(TensorSet& tensors, const Settings& options) const {
  const auto operands = std::make_shared<BoundOperands>();
  const Values scalars = with<Scalars>(options).values;
  for (std::size_t i = 0; const Symbol& symbol : declaration_->symbols) {
    if (options.contains(symbol.name)) operands->add_scalar(symbol, scalars[i]);
    ++i;
  }
  for (const TensorField& field : declaration_->tensors) {
    if (const DLTensor* const input = field.is_output ? nullptr : tensors.input(field.name))
      operands->inputs.push_back(operand_for(field, input));
  }
  const CustomCall checked(declaration_, list_of(operands->inputs));
  for (const TensorField& field : declaration_->tensors) {
    if (!field.is_output) continue;
    const CustomCall::Extents extents = checked.shape_of(field);
    operands->outputs.push_back(
        operand_for(field, tensors.output(field.name, checked.dtype_of(field),
                                          {extents.shape().begin(), extents.shape().end()})));
  }
  return {[this, operands](Runtime& runtime, const kiln_call& call) {
            CustomCall(declaration_, list_of(operands->inputs))
                .launch(runtime, list_of(operands->outputs), call);
          },
          [](const Runtime&) { return std::size_t{0}; }};
}

Example CustomOperator::example(const Settings& problem) const {
  using enum RandomInput::Distribution;
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  const Declaration& op = *declaration_;
  const Values values = with<Call>(problem).values;
  Example example;
  example.options = codegen::settings_of(Scalars{{declaration_, values}});
  for (const TensorField& field : op.tensors) {
    if (field.is_output) break;
    const DType dtype = field.dtype_in(values);
    RandomInput& input =
        example.inputs.emplace_back(RandomInput{field.name, dtype, {}, kNormal, 1});
    if (!is_float(dtype) || field.below) input.distribution = kUniform;
    if (field.below)
      input.scale = static_cast<double>(op.within("below", *field.below, values, 1, kMost));
    if (field.leading) input.shape.push_back(values[*field.leading]);
    for (const Formula& extent : field.shape)
      input.shape.push_back(op.within(extent.text(), extent, values, 0, kMost));
    input.is_misaligned = values[kAligned] == 0;
  }
  return example;
}

}  // namespace kiln::runtime
