#include "runtime/custom/reader.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <utility>

#include "codegen/expression/lexer.h"
#include "codegen/fields.h"
#include "kiln/jagged_arguments.h"
#include "runtime/custom/member.h"
#include "runtime/support/json.h"
#include "templates/custom/arguments.h"

namespace kiln::runtime {
namespace {

using namespace codegen::custom;
using codegen::DType;
using Kind = Symbol::Kind;
namespace expression = codegen::expression;

constexpr std::size_t kMaxNameBytes = 64;
constexpr std::size_t kMaxItems = 64;
constexpr std::size_t kMaxRank = 8;
constexpr std::string_view kLeading = "...";

// A symbol is also a field of manifests and an option of the command, which have these of their
// own.
constexpr auto kReserved = std::to_array<std::string_view>(
    {"arch", "config", "device", "graph", "help", "input", "json", "kernel", "op", "output", "ptx",
     "result", "returns", "typical_rows", "version"});

enum class Use : std::uint8_t { kInput, kOutput, kZeroed };

constexpr auto names_of(Use /*tag*/) {
  return std::to_array<std::string_view>({"input", "output", "zeroed"});
}

template <class T>
T value_of(const Member& member) {
  return member.as([](const std::string& text) {
    T value{};
    codegen::parse("it", text, value);
    return value;
  });
}

DType dtype_of(const Member& member) {
  const DType dtype = value_of<codegen::AnyDType>(member).dtype;
  if (dtype == DType::kNone) member.fail("it must be a type");
  return dtype;
}

std::string checked_name(const Member& place, std::string name) {
  if (!expression::is_name(name) || name.size() > kMaxNameBytes)
    place.fail(
        "a name must have up to 64 letters, digits and underscores, and start with a letter");
  return name;
}

class Reader {
 public:
  explicit Reader(const nlohmann::json& json) : root_(json) {
    op_.symbols = {
        {"aligned", Kind::kAligned, DType::kBool, "every tensor starts at a multiple of 16 bytes"},
        {"multiprocessors", Kind::kDevice},
        {"max_cluster", Kind::kDevice},
        {"max_shared_bytes", Kind::kDevice}};
    op_.planned = only(kMultiprocessors) | only(kMaxCluster) | only(kMaxSharedBytes);
  }

  Declaration read(const FileReader& read_file) {
    // First, as a later format may have other members.
    if (root_["version"] && value_of<int>(root_["version"]) != kDeclarationVersion)
      root_["version"].fail("it must be 1; a later format needs a later release of Kiln");
    root_.allow({"version", "name", "summary", "source", "kernel", "backward", "types", "fields",
                 "specialize", "constants", "constraints", "arguments", "grid", "block", "cluster",
                 "shared_bytes", "example"});
    if (!root_["version"]) root_["version"].fail("it must be given, as 1");
    read_names();
    for (const Member& type : root_["types"].items(kMaxItems)) read_type(type);
    read_fields();
    read_specialized();
    for (const Member& constant : root_["constants"].items(kMaxItems)) read_constant(constant);
    for (const Member& each : root_["constraints"].items(kMaxItems)) read_constraint(each);
    read_launch();
    read_example();
    op_.files = std::make_shared<const codegen::SourceFiles>(
        gather_files(op_.name, root_["source"].text_or("kernel.cu"), read_file));
    return std::move(op_);
  }

 private:
  std::optional<int> find_symbol(std::string_view name) const {
    const auto found = std::ranges::find(op_.symbols, name, &Symbol::name);
    if (found == op_.symbols.end()) return std::nullopt;
    return found - op_.symbols.begin();
  }

  std::optional<int> find_tensor(std::string_view name) const {
    const auto found = std::ranges::find(op_.tensors, name, &TensorField::name);
    if (found == op_.tensors.end()) return std::nullopt;
    return found - op_.tensors.begin();
  }

  template <class Suits>
  std::vector<std::string> symbol_names(Suits suits) const {
    std::vector<std::string> names;
    for (const Symbol& symbol : op_.symbols) {
      if (suits(symbol)) names.push_back(symbol.name);
    }
    return names;
  }

  std::string new_name(const Member& place, std::string name) const {
    if (find_symbol(name) || find_tensor(name) || name == "returns")
      place.fail("the name {} is taken", name);
    return checked_name(place, std::move(name));
  }

  int add(const Member& place, Symbol symbol, SymbolSet& set) {
    if (std::ranges::count(kReserved, symbol.name) > 0)
      place.fail("the name {} is taken", symbol.name);
    symbol.name = new_name(place, symbol.name);
    if (op_.symbols.size() == Formula::kMaxSymbols)
      place.fail("there are too many types, sizes, scalars and constants");
    op_.symbols.push_back(std::move(symbol));
    set |= only(static_cast<int>(op_.symbols.size()) - 1);
    return static_cast<int>(op_.symbols.size()) - 1;
  }

  // `reason` says why it may use no symbol of `barred`.
  Formula formula(const Member& member, SymbolSet barred = 0, std::string_view reason = {}) const {
    std::vector<expression::Symbol> symbols;
    for (const Symbol& symbol : op_.symbols) {
      const bool is_whole = is_index(symbol.dtype) || symbol.dtype == DType::kBool;
      symbols.push_back(
          {symbol.name, is_whole ? expression::Type::kInt : expression::Type::kFloat});
    }
    Formula made = member.as([&](const std::string& text) { return Formula(text, symbols); });
    if (const SymbolSet used = made.symbols() & barred; used != 0)
      member.fail("it cannot use {}, {}", op_.symbols[std::countr_zero(used)].name, reason);
    if ((made.symbols() & only(kAligned) & ~op_.specialized) != 0)
      member.fail("it cannot use aligned, unless that is in specialize");
    return made;
  }

  Formula of_the_call(const Member& member) const {
    return formula(member, op_.planned | only(kAligned), "which a call's arguments do not decide");
  }

  Formula of_the_plan(const Member& member) const {
    return formula(member, op_.per_call, "unless that is in specialize");
  }

  void read_names() {
    op_.name = checked_name(root_["name"], root_["name"].text());
    op_.summary = root_["summary"].text_or("");
    if (const Member backward = root_["backward"])
      op_.backward = checked_name(backward, backward.text());
    op_.kernel = root_["kernel"].text_or(op_.name);
    const auto suits = [](unsigned char c) {
      return std::isalnum(c) != 0 || std::string_view("_:<>, ").find(c) != std::string_view::npos;
    };
    if (op_.kernel.empty() || !std::ranges::all_of(op_.kernel, suits))
      root_["kernel"].fail("it must name a function, with any arguments of its template");
  }

  void read_type(const Member& member) {
    member.allow({"name", "choices", "help"});
    Symbol type = {member["name"].text(), Kind::kType, DType::kNone, member["help"].text_or("")};
    for (const Member& choice : member["choices"].items(kMaxItems))
      type.allowed.push_back(dtype_of(choice));
    if (type.allowed.empty()) member["choices"].fail("it must list a type");
    add(member["name"], type, op_.specialized);
    add(member["name"], {type.name + "_bytes", Kind::kBytes}, op_.specialized);
  }

  // Scalars and sizes come first, since any shape may use them.
  void read_fields() {
    std::vector<Member> inputs;
    std::vector<Member> outputs;
    for (const Member& field : root_["fields"].items(KILN_MAX_OPERANDS)) {
      field.allow({"name", "type", "shape", "use", "default", "below", "help"});
      if (!field["shape"]) {
        read_scalar(field);
      } else {
        const bool is_input = !field["use"] || value_of<Use>(field["use"]) == Use::kInput;
        (is_input ? inputs : outputs).push_back(field);
      }
    }
    if (inputs.empty() || outputs.empty())
      root_["fields"].fail("it must have an input tensor, and one whose use is output");
    for (const Member& input : inputs) read_sizes(input["shape"]);
    for (const Member& input : inputs) read_tensor(input, Use::kInput);
    for (int i = 0; i < std::ssize(op_.symbols); ++i) {
      if (op_.symbols[i].kind == Kind::kType &&
          std::ranges::count(op_.tensors, std::optional(i), &TensorField::type) == 0)
        root_["types"].fail("no input has the type {}", op_.symbols[i].name);
    }
    for (const Member& output : outputs) read_tensor(output, value_of<Use>(output["use"]));
  }

  void read_scalar(const Member& field) {
    if (field["use"] || field["below"]) field["shape"].fail("a tensor must have one");
    Symbol scalar = {field["name"].text(), Kind::kScalar, dtype_of(field["type"]),
                     field["help"].text_or("")};
    if (size_of(scalar.dtype) == 2)
      field["type"].fail("a scalar, which has no shape, must be fp32, int32, int64 or bool");
    if (const Member given = field["default"])
      scalar.fallback = given.as([&](const std::string& text) { return scalar.parse(text); });
    add(field["name"], scalar, op_.per_call);
  }

  // A size is a name that stands alone in an input's shape.
  void read_sizes(const Member& shape) {
    for (const Member& extent : shape.items(kMaxRank)) {
      std::string name = extent.text();
      if (name.starts_with(kLeading)) name = checked_name(extent, name.substr(kLeading.size()));
      if (expression::is_name(name) && !find_symbol(name))
        add(extent, {name, Kind::kSize, DType::kInt64, "a size"}, op_.per_call);
    }
  }

  void read_tensor(const Member& field, Use use) {
    if (field["default"]) field["default"].fail("only a scalar can have one");
    TensorField tensor = {new_name(field["name"], field["name"].text()), use != Use::kInput,
                          use == Use::kZeroed};
    read_type_of(field["type"], tensor);
    for (const Member& extent : field["shape"].items(kMaxRank)) {
      if (!extent.text().starts_with(kLeading)) {
        tensor.shape.push_back(of_the_call(extent));
      } else if (tensor.leading || !tensor.shape.empty()) {
        extent.fail("only the first item may start with ...");
      } else {
        tensor.leading = leading_size(extent, use);
      }
    }
    if (field["below"]) tensor.below = of_the_call(field["below"]);
    op_.tensors.push_back(std::move(tensor));
  }

  void read_type_of(const Member& member, TensorField& tensor) const {
    const std::optional<int> symbol = find_symbol(member.text());
    if (symbol && op_.symbols[*symbol].kind == Kind::kType) {
      tensor.type = symbol;
      return;
    }
    try {
      tensor.dtype = dtype_of(member);
    } catch (const std::invalid_argument&) {
      std::vector<std::string> names =
          symbol_names([](const Symbol& each) { return each.kind == Kind::kType; });
      const auto dtypes = names_of(DType{});
      names.insert(names.end(), dtypes.begin() + 1, dtypes.end());
      member.as([&](const std::string& text) { codegen::reject_unknown("type", text, names); });
    }
  }

  int leading_size(const Member& extent, Use use) const {
    std::vector<std::string> names;
    for (const TensorField& other : op_.tensors) {
      if (other.leading) names.push_back(op_.symbols[*other.leading].name);
    }
    return extent.as([&](const std::string& text) {
      const std::string name = text.substr(kLeading.size());
      if (use != Use::kInput && std::ranges::count(names, name) == 0)
        codegen::reject_unknown("leading size", name, names);
      const int symbol = *find_symbol(name);
      codegen::require(op_.symbols[symbol].kind == Kind::kSize, "it must name a size");
      return symbol;
    });
  }

  void read_specialized() {
    const std::vector<std::string> names = symbol_names([](const Symbol& symbol) {
      return symbol.kind != Kind::kDevice && symbol.kind != Kind::kBytes && !is_float(symbol.dtype);
    });
    for (const Member& item : root_["specialize"].items(kMaxItems)) {
      const int symbol = item.as([&](const std::string& name) {
        if (std::ranges::count(names, name) == 0)
          codegen::reject_unknown("size, integer or flag", name, names);
        return *find_symbol(name);
      });
      op_.specialized |= only(symbol);
      op_.per_call &= ~only(symbol);
    }
    // A call may be served by the kernel for any alignment.
    op_.planned |= only(kAligned);
  }

  void read_constant(const Member& member) {
    member.allow({"name", "value", "choices", "help"});
    Constant constant = {0, of_the_plan(member["value"]), {}};
    for (const Member& choice : member["choices"].items(kMaxItems))
      constant.choices.push_back(value_of<std::int64_t>(choice));
    constant.symbol =
        add(member["name"],
            {member["name"].text(), Kind::kConstant, DType::kInt64, member["help"].text_or("")},
            op_.planned);
    op_.constants.push_back(std::move(constant));
  }

  // One that tied a choice to a call's size would let tuning make calls fail.
  void read_constraint(const Member& member) {
    const bool is_of_the_plan = (formula(member).symbols() & op_.planned) != 0;
    op_.constraints.push_back(is_of_the_plan ? of_the_plan(member) : of_the_call(member));
  }

  void read_launch() {
    for (const Member& item : root_["arguments"].items(device::kMaxCustomArguments))
      op_.arguments.push_back(argument_for(item));
    for (const Member& extent : root_["grid"].items(3)) op_.grid.push_back(formula(extent));
    for (const Member& extent : root_["block"].items(3)) op_.block.push_back(of_the_plan(extent));
    for (const char* name : {"arguments", "grid", "block"}) {
      if (root_[name].items(kMaxItems).empty()) root_[name].fail("it must be given");
    }
    op_.grid.resize(3, Formula("1", {}));
    op_.block.resize(3, Formula("1", {}));
    if (root_["cluster"]) op_.cluster = of_the_plan(root_["cluster"]);
    if (root_["shared_bytes"]) op_.shared_bytes = of_the_plan(root_["shared_bytes"]);
  }

  Argument argument_for(const Member& item) const {
    if (item.is_object()) {
      item.allow({"int32"});
      return {.formula = formula(item["int32"]), .is_int32 = true};
    }
    const std::string text = item.text();
    if (const auto tensor = find_tensor(text)) return {.tensor = tensor};
    const std::optional<int> symbol = find_symbol(text);
    if (symbol && op_.symbols[*symbol].kind == Kind::kScalar) return {.scalar = symbol};
    if (!symbol && expression::is_name(text)) {
      std::vector<std::string> names = symbol_names([](const Symbol&) { return true; });
      for (const TensorField& tensor : op_.tensors) names.push_back(tensor.name);
      item.as([&](const std::string&) { codegen::reject_unknown("name", text, names); });
    }
    return {.formula = formula(item)};
  }

  void read_example() {
    const auto has_example = [](const Symbol& symbol) {
      return symbol.kind == Kind::kType || symbol.kind == Kind::kSize ||
             symbol.kind == Kind::kScalar;
    };
    const Member example = root_["example"];
    example.allow(symbol_names(has_example));
    for (std::size_t i = 0; i < op_.symbols.size(); ++i) {
      const Symbol& symbol = op_.symbols[i];
      if (!has_example(symbol)) continue;
      const Member given = example[symbol.name];
      const std::optional<std::int64_t> usual =
          symbol.allowed.empty() ? symbol.fallback : static_cast<std::int64_t>(symbol.allowed[0]);
      op_.example[i] = usual && !given
                           ? *usual
                           : given.as([&](const std::string& text) { return symbol.parse(text); });
    }
    op_.example[kAligned] = 1;
    op_.measure_types(op_.example);
  }

  const Member root_;
  Declaration op_;
};

}  // namespace

Declaration parse_declaration(std::string_view text, const FileReader& read) {
  constexpr int kMaxDepth = 8;
  if (text.size() > kMaxDeclarationBytes)
    reject("it is larger than the limit of {} KiB", kMaxDeclarationBytes >> 10);
  return Reader(parse_json(text, kMaxDepth)).read(read);
}

}  // namespace kiln::runtime
