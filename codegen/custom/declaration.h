// What an operator.json says, once it has been checked. docs/custom-operators.md gives the format.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/dtype.h"
#include "codegen/expression/formula.h"
#include "codegen/kernel_spec.h"

namespace kiln::codegen::custom {

using expression::Formula;

// One for each symbol: an integer, the number of a DType or the bits of a float.
using Values = std::array<std::int64_t, Formula::kMaxSymbols>;

// A bit for each symbol.
using SymbolSet = std::uint64_t;
constexpr SymbolSet only(int symbol) { return SymbolSet{1} << symbol; }

// Every declaration starts with these symbols.
enum : int { kAligned, kMultiprocessors, kMaxCluster, kMaxSharedBytes };

// A name with a value.
struct Symbol {
  enum class Kind : std::uint8_t {
    kAligned,
    kDevice,
    kType,  // The next symbol is its size in bytes.
    kBytes,
    kSize,
    kScalar,
    kConstant,
  };

  std::string name;
  Kind kind;
  DType dtype = DType::kInt64;  // Of the value, which for a type is kNone.
  std::string help = {};
  std::vector<DType> allowed = {};            // For a type.
  std::optional<std::int64_t> fallback = {};  // A scalar's default.

  // These throw std::invalid_argument.
  std::int64_t parse(std::string_view text) const;
  std::int64_t checked(std::int64_t value) const;

  std::string text_of(std::int64_t value) const;
};

struct TensorField {
  std::string name;
  bool is_output = false;
  bool is_zeroed = false;
  DType dtype = DType::kNone;       // Unless it has a `type`.
  std::optional<int> type = {};     // A symbol, as the next is.
  std::optional<int> leading = {};  // The product of any dimensions before `shape`.
  std::vector<Formula> shape = {};
  std::optional<Formula> below = {};  // The bound on an example's random integers.

  DType dtype_in(const Values& values) const {
    return type ? static_cast<DType>(values[*type]) : dtype;
  }
};

struct Constant {
  int symbol;
  Formula value;
  std::vector<std::int64_t> choices;  // What the tuner may give it instead.
};

// What a parameter of the kernel gets. Just one of the first three is set.
struct Argument {
  std::optional<int> tensor = {};
  std::optional<int> scalar = {};
  std::optional<Formula> formula = {};
  bool is_int32 = false;  // For a formula.
};

struct Declaration {
  std::string name;
  std::string summary;
  std::string kernel;
  std::string backward;
  std::shared_ptr<const SourceFiles> files;  // The first is the one that it names.

  std::vector<Symbol> symbols;
  SymbolSet specialized = 0;  // These make a problem.
  SymbolSet planned = 0;      // A plan decides these.
  SymbolSet per_call = 0;     // Kernels do not depend on these.
  Values example = {};

  std::vector<TensorField> tensors;  // Inputs come first.
  std::vector<Constant> constants;
  std::vector<Formula> constraints;
  std::vector<Argument> arguments;
  std::vector<Formula> grid;  // This and the next have three.
  std::vector<Formula> block;
  std::optional<Formula> cluster;
  std::optional<Formula> shared_bytes;

  // Throws std::invalid_argument for a constraint that does not hold, of those that use none of
  // `unknown`.
  void check_constraints(const Values& values, SymbolSet unknown) const;

  // Sets the size of each type.
  void measure_types(Values& values) const;

  // Throws "`what` is `value`, but must be ..." unless it is in the range.
  std::int64_t within(std::string_view what, const Formula& formula, const Values& values,
                      std::int64_t least, std::int64_t most) const;

 private:
  std::string values_in(const Formula& formula, const Values& values) const;
};

}  // namespace kiln::codegen::custom
