#include "codegen/ops/jagged_evaluate/stages.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "codegen/expression/emitter.h"
#include "codegen/expression/lexer.h"

namespace kiln::codegen {
namespace {

using expression::Emitter;
using expression::Id;
using expression::Node;
using expression::Store;
using expression::Type;

// A built-in symbol, which is a method of EvalContext. These are numbered after the operands.
// `varies_from` is the narrowest scope within which its value varies.
struct Builtin {
  std::string_view name;
  Scope varies_from;
};

constexpr auto kNever = static_cast<Scope>(static_cast<int>(Scope::kBatch) + 1);
constexpr auto kBuiltins = std::to_array<Builtin>({{"batch", Scope::kBatch},
                                                   {"length", Scope::kBatch},
                                                   {"position", Scope::kSegment},
                                                   {"count", kNever},
                                                   {"flat_index", Scope::kRow},
                                                   {"reduced_index", Scope::kRow}});

std::vector<expression::Symbol> symbols_for(std::string_view text,
                                            const std::vector<NamedForm>& operands) {
  std::vector<expression::Symbol> symbols;
  for (const auto& [name, form] : operands) {
    const int subscripts = expression::count_subscripts(text, name);
    require(form.is_table() == (subscripts > 0), "the tables must be the operands with subscripts");
    require(subscripts <= device::kMaxSubscripts, "a table may have at most 4 subscripts");
    symbols.push_back(
        {name, expression::type_of(form.dtype), form.written, form.is_jagged(), subscripts});
  }
  for (const Builtin& builtin : kBuiltins)
    symbols.push_back({std::string(builtin.name), Type::kInt});
  return symbols;
}

template <class Numbers>
std::string numbered(char prefix, const Numbers& numbers) {
  std::string text;
  for (const auto number : numbers)
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ", prefix, number);
  return text;
}

std::string access_of(int number, const OperandForm& form, int vector) {
  constexpr std::array kWays = {"kJagged", "kOther", "kDense", "kNumber", "kTable", "kJaggedTable"};
  return fmt::format("using T{0} = Access<{0}, {1}, Addressing::{2}, {3}, {4}, {5}>;", number,
                     source_type(form.dtype), kWays.at(static_cast<std::size_t>(form.addressing)),
                     form.splat ? 1 : vector, !form.fixed, form.written);
}

}  // namespace

// Emits the source of one stage, and records the operands that it uses.
class Stages::Writer {
 public:
  explicit Writer(const Stages& stages)
      : stages_(stages),
        emitter_(stages.program_.graph, stages.program_.graph.spread([&](const Node& node) {
          return stages.varies_along_walk(node);
        }),
                 [this](const Node& node, Emitter& /*own*/) { return leaf(node); }) {}

  void add_to_reduction(int number) {
    const Node& node = stages_.program_.graph[stages_.reductions_[number]];
    // A thread then walks one column of one chunk.
    const Traversal& walk = stages_.traversal_;
    const bool in_order = !walk.folds_vector && !walk.strided && walk.scope != Scope::kBatch;
    emitter_.add_line(fmt::format("add_to<R{}, kVector, {}>(states, {});", number, in_order,
                                  emitter_.names_of(node.operands)));
  }

  void store(const Store& store) {
    used_.insert(store.symbol);
    const std::string value = emitter_.names_of({&store.value, 1});
    if (store.keys.empty()) {
      outputs_.insert(store.symbol);
      emitter_.add_line(fmt::format("context.template store<T{}>({});", store.symbol, value));
    } else {
      emitter_.add_line(fmt::format("context.template write<T{}, {}>({}, {});", store.symbol,
                                    store.adds, value, emitter_.names_of(store.keys)));
    }
  }

  std::string source(std::string_view name) const {
    return fmt::format(R"(struct {} {{
    static constexpr bool kIsUsed = {};
    using Operands = Cursors<{}>;
    using Outputs = List<{}>;
    template <class At, class States>
    KILN_DEVICE static auto start(const At& context, const States& states) {{
      {}
      return [=](const At& context, States& states) {{
        {}
      }};
    }}
  }};)",
                       name, !emitter_.lines().empty(), numbered('T', used_),
                       numbered('T', outputs_), fmt::join(emitter_.invariant_lines(), "\n      "),
                       fmt::join(emitter_.lines(), "\n        "));
  }

 private:
  std::string leaf(const Node& node) {
    if (node.kind == Node::Kind::kReduction) {
      return apply(node, fmt::format("const R{}& a", stages_.number_of_reduction(node)), "states");
    }
    const auto& operands = stages_.operands_;
    if (node.which >= std::ssize(operands))
      return builtin(kBuiltins.at(node.which - operands.size()));
    const bool is_length = node.kind == Node::Kind::kLength;
    if (is_length && operands[node.which].form.addressing == Addressing::kJagged)
      return "context.length()";
    used_.insert(node.which);
    const char* method = is_length ? "length_of" : node.kind == Node::Kind::kRead ? "read" : "load";
    return fmt::format("context.template {}<T{}>({})", method, node.which,
                       emitter_.names_of(node.operands));
  }

  std::string builtin(const Builtin& builtin) const {
    if (builtin.name == "count" && stages_.traversal_.scope == Scope::kBatch)
      return "each([](const BatchCount& a) { return a.value; }, states)";
    return fmt::format("context.{}()", builtin.name);
  }

  const Stages& stages_;
  Emitter emitter_;
  std::set<std::int64_t> used_;
  std::set<int> outputs_;
};

Stages::Stages(const EvaluateProblem& problem)
    : traversal_(problem.traversal),
      operands_(parse_operands(problem.operands)),
      program_(expression::parse(problem.expression, symbols_for(problem.expression, operands_))) {
  find_reductions();
  check_stores();
}

int Stages::state_words() const {
  int words = 0;
  for (const Id id : reductions_) words += program_.graph[id].function().state_words;
  return words;
}

std::string Stages::reducer_of(const Node& node) const {
  return fmt::format("{}<{}>", node.function().reducer,
                     source_type(program_.graph[node.operands.back()].type));
}

int Stages::number_of_reduction(const Node& node) const {
  const auto found = std::ranges::find_if(reductions_, [&](Id id) {
    const Node& other = program_.graph[id];
    return other.function().reducer == node.function().reducer && other.operands == node.operands;
  });
  return static_cast<int>(found - reductions_.begin());
}

void Stages::find_reductions() {
  const expression::Graph& graph = program_.graph;
  std::vector<bool> is_needed(graph.size());
  std::vector<bool> is_reduced(graph.size());
  for (const Store& store : program_.stores) {
    is_needed[store.value] = true;
    for (const Id key : store.keys) is_needed[key] = true;
  }
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (!is_needed[id]) continue;
    const Node& node = graph[id];
    const bool reduces = node.kind == Node::Kind::kReduction;
    for (const Id operand : node.operands) {
      is_needed[operand] = true;
      if (reduces || is_reduced[id]) is_reduced[operand] = true;
    }
    if (reduces && number_of_reduction(node) == reductions()) reductions_.push_back(id);
    const bool is_count = node.kind == Node::Kind::kSymbol && node.which >= std::ssize(operands_) &&
                          kBuiltins.at(node.which - operands_.size()).name == "count";
    require(!(is_count && is_reduced[id] && traversal_.scope == Scope::kBatch),
            "a reduction over the batch cannot take count");
  }
  require(reductions_.empty() || traversal_.scope != Scope::kElement,
          "the expression has a reduction, which needs dims");
  require(reductions() <= kMaxReductions, "the expression has more than 4 reductions");
}

bool Stages::is_result(const Store& store) const {
  return store.keys.empty() && operands_[store.symbol].form.reduced;
}

// This and varies_along_walk() judge the node alone. Graph::spread() propagates that to its users.
bool Stages::varies_within_result(const Node& node) const {
  if (node.kind == Node::Kind::kLength) return traversal_.scope == Scope::kBatch;
  if (node.kind != Node::Kind::kSymbol && node.kind != Node::Kind::kRead) return false;
  if (node.which >= std::ssize(operands_))
    return traversal_.scope >= kBuiltins.at(node.which - operands_.size()).varies_from;
  const OperandForm& form = operands_[node.which].form;
  return !form.reduced && form.addressing != Addressing::kNumber;
}

bool Stages::varies_along_walk(const Node& node) const {
  if (node.kind != Node::Kind::kSymbol) return node.kind == Node::Kind::kRead;
  if (node.which >= std::ssize(operands_))
    return kBuiltins.at(node.which - operands_.size()).varies_from <= Scope::kSegment;
  const OperandForm& form = operands_[node.which].form;
  return !form.fixed && form.addressing != Addressing::kNumber;
}

void Stages::check_stores() const {
  const std::vector<bool> varies =
      program_.graph.spread([this](const Node& node) { return varies_within_result(node); });
  for (const Store& store : program_.stores) {
    const auto& [name, form] = operands_[store.symbol];
    if (is_result(store) && varies[store.value]) {
      throw std::invalid_argument(fmt::format(
          "{} has the shape of a reduction's result, but its value varies along dims", name));
    }
    if (store.adds && form.dtype != DType::kFloat32 && !is_index(form.dtype)) {
      throw std::invalid_argument(
          fmt::format("{} has dtype {}, but must be fp32, int32 or int64 to be added to", name,
                      text_of(form.dtype)));
    }
  }
}

void Stages::declare(KernelSpec& kernel) const {
  std::vector<std::string>& lines = kernel.declarations;
  std::vector<int> others;
  for (int number = 0; const NamedForm& operand : operands_) {
    if (operand.form.addressing == Addressing::kOther) others.push_back(number);
    lines.push_back(access_of(number++, operand.form, traversal_.vector));
  }
  lines.push_back(fmt::format("using Others = List<{}>;", numbered('T', others)));

  Writer reduce(*this);
  std::vector<std::string> folds;
  for (int number = 0; number < reductions(); ++number) {
    folds.push_back(fmt::format("R{}", number));
    lines.push_back(fmt::format("using R{0} = Fold<{0}, {1}>;", number,
                                reducer_of(program_.graph[reductions_[number]])));
    reduce.add_to_reduction(number);
  }
  if (traversal_.scope == Scope::kBatch) folds.insert(folds.end(), {"BatchCount", "BadChunks"});
  lines.push_back(fmt::format("using State = Folds<{}>;", fmt::join(folds, ", ")));

  Writer results(*this);
  Writer elements(*this);
  for (const Store& store : program_.stores) (is_result(store) ? results : elements).store(store);
  lines.insert(lines.end(),
               {reduce.source("Reduce"), results.source("Results"), elements.source("Elements")});
}

}  // namespace kiln::codegen
