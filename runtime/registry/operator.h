// An operator as code that serves all of them sees it: fields and options as text, and tensors by
// name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/any_problem.h"
#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"
#include "kiln/runtime.h"
#include "runtime/core/runtime.h"
#include "runtime/registry/tensor_set.h"

namespace kiln::runtime {

// A call whose arguments are all in place. The tensors must outlive it.
struct BoundCall {
  std::function<void(Runtime&, const kiln_call&)> enqueue;
  std::function<std::size_t(const Runtime&)> workspace_bytes;  // Tuning may change it.
};

struct RandomInput {
  enum class Distribution : std::uint8_t {
    kNormal,   // With mean 0 and standard deviation `scale`.
    kUniform,  // From 0 to below `scale`, rounded down for an integer type. A bool has no scale.
    kGiven,    // The int64 `elements`.
  };

  std::string name;
  DType dtype;
  std::vector<std::int64_t> shape;
  Distribution distribution;
  double scale;
  std::vector<std::int64_t> elements = {};
  bool is_misaligned = false;  // It starts one element into its memory.
};

// A * transposed B, with the operands laid out as templates/gemm/arguments.h says.
struct BareGemm {
  DType dtype;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool a_transposed;
  bool b_transposed;
};

// A realistic call that poses some problem.
struct Example {
  std::vector<RandomInput> inputs;
  codegen::Settings options;
  std::optional<codegen::Settings> earlier_options;  // Of a call whose outputs this one reads.
  std::vector<BareGemm> gemms;                       // What bounds its speed, if memory does not.
};

struct Benchmark {
  codegen::Settings problem;
  bool from_graph = false;  // Measures latency, where the others measure bandwidth.
};

// Its methods throw std::invalid_argument without the operator's name; see on_behalf_of().
class Operator {
 public:
  virtual ~Operator() = default;

  virtual std::string_view name() const = 0;

  // Empty for one that only manifests name, and that the command does not list.
  virtual std::string_view summary() const = 0;

  // Whether a manifest line with these fields is this operator's, and not another's of that name.
  virtual bool claims(const codegen::Settings& /*fields*/) const { return false; }

  // A problem is all that decides which kernels run. Fields left out take these defaults.
  virtual std::vector<codegen::Field> problem_fields() const = 0;
  virtual codegen::AnyProblem problem(const codegen::Settings& fields) const = 0;

  // The fields that a manifest leaves out to mean all of their values.
  virtual codegen::Choices buckets() const = 0;

  codegen::Plan plan(const codegen::Settings& fields, const codegen::DeviceProfile& profile,
                     const codegen::Settings& config) const {
    return problem(fields).plan(profile, config);
  }

  // A call is its input tensors and options. Binding adds the outputs that those ask for.
  virtual std::vector<std::string> input_names() const = 0;
  virtual std::vector<codegen::Field> option_fields() const = 0;

  // Further inputs that a call may have, such as those that an expression among its options names.
  virtual std::vector<std::string> inputs_named_by(const codegen::Settings& /*options*/) const {
    return {};
  }

  virtual BoundCall bind(TensorSet& tensors, const codegen::Settings& options) const = 0;

  // Here the row count is exact, and not just a bucket.
  virtual Example example(const codegen::Settings& problem) const = 0;
  virtual std::vector<Benchmark> benchmarks() const = 0;

  // The fields of a call that poses this part of the problem and no other, if there is one.
  virtual std::optional<codegen::Settings> part_alone(const codegen::Settings& /*fields*/,
                                                      std::size_t /*part*/) const {
    return std::nullopt;
  }
};

struct NoOptions {
  template <class Self, class Visit>
  static void fields(Self& /*self*/, Visit&& /*visit*/) {}
};

template <class T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

// The part of an operator that follows from its two lists of fields.
template <class Problem, class CallOptions>
class OperatorWith : public Operator {
 public:
  std::string_view name() const final { return Problem::kOperator; }
  std::vector<codegen::Field> problem_fields() const final { return codegen::describe(Problem{}); }
  std::vector<codegen::Field> option_fields() const final {
    return codegen::describe(CallOptions{});
  }

  codegen::AnyProblem problem(const codegen::Settings& fields) const final {
    return codegen::AnyProblem(codegen::with_settings(Problem{}, fields).canonical());
  }
  codegen::Choices buckets() const final { return codegen::buckets_of(Problem{}); }
};

}  // namespace kiln::runtime
