// The problem and the recorded call of a user's operator, as any_problem.h describes them. Their
// fields are symbols of the declaration.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/any_problem.h"
#include "codegen/custom/declaration.h"

namespace kiln::codegen::custom {

// A symbol's value as a field, with the text that suits the symbol.
template <class Value>
struct Setting {
  const Symbol& symbol;
  Value& value;

  friend std::string text_of(Setting setting) { return setting.symbol.text_of(setting.value); }
  friend void parse(std::string_view /*name*/, std::string_view text, Setting setting) {
    setting.value = setting.symbol.parse(text);
  }
};

// Derived::has(symbol, is_specialized) says which symbols are its fields.
template <class Derived>
struct Symbols {  // NOLINT(bugprone-crtp-constructor-accessibility): it is an aggregate.
  std::shared_ptr<const Declaration> declaration;
  Values values;

  std::string_view name() const { return declaration->name; }
  Derived defaults() const { return {{declaration, declaration->example}}; }

  Derived canonical() const {
    Derived same = {*this};
    declaration->measure_types(same.values);
    return same;
  }

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    for (int i = 0; const Symbol& symbol : self.declaration->symbols) {
      Setting<std::remove_reference_t<decltype(self.values[i])>> setting = {symbol, self.values[i]};
      if (Derived::has(symbol, (self.declaration->specialized & only(i++)) != 0))
        visit(symbol.name.c_str(), setting, symbol.help.c_str());
    }
  }
};

struct Problem : Symbols<Problem> {
  static constexpr std::string_view kOperator = "custom";

  static bool has(const Symbol& symbol, bool is_specialized) {
    return is_specialized && symbol.kind != Symbol::Kind::kBytes;
  }

  Problem fallback() const;
  Plan plan(const DeviceProfile& profile, const Settings& config) const;
};

// It adds the sizes and integers that kernels do not depend on, for the tuner.
struct Call : Symbols<Call> {
  static bool has(const Symbol& symbol, bool is_specialized) {
    return Problem::has(symbol, is_specialized) || symbol.kind == Symbol::Kind::kSize ||
           (symbol.kind == Symbol::Kind::kScalar && !is_float(symbol.dtype));
  }

  std::vector<AnyProblem> parts() const { return {AnyProblem(Problem{{declaration, values}})}; }
  double size() const;
};

// The scalars, which are a call's options.
struct Scalars : Symbols<Scalars> {
  static bool has(const Symbol& symbol, bool /*is_specialized*/) {
    return symbol.kind == Symbol::Kind::kScalar;
  }
};

}  // namespace kiln::codegen::custom
