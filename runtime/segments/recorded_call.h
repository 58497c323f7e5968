// A manifest line that holds a jagged call's signature. Its problems are found by making the call's
// checks again, so the line holds nothing of how a release runs it.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "runtime/core/call.h"
#include "runtime/core/public_call.h"
#include "runtime/registry/operator.h"
#include "runtime/segments/signature.h"

namespace kiln::runtime {

// What a call's checks find out: its problems, and what random data it can be timed on.
struct Inspection {
  static constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();

  std::vector<codegen::AnyProblem> problems;
  // What it poses in their place at other sizes or strides. Only their last resorts are prewarmed.
  std::vector<codegen::AnyProblem> companions;
  std::int64_t longest = kAny;     // Of a segment.
  std::int64_t subscripts = kAny;  // Every smaller number is a good one.
  bool has_race = false;           // Equal subscripts would leave the output to chance.
};

// What the library has for one of its C functions.
template <class Args>
struct JaggedFunction {
  Inspection (*inspect)(const Args&, bool backward);
  void (*enqueue)(Runtime&, const Args&, const kiln_call&, bool backward);
  WorkspaceBytes (*workspace_bytes)(const Runtime*, const Args&, bool backward) = nullptr;
  bool has_backward = false;
};

class RecordedOperator : public Operator {
 public:
  // Turns a line's fields into the arguments' own, where the two differ.
  struct Alias {
    const char* field = nullptr;
    const char* argument = nullptr;
    std::string prefix = {};  // The argument's text is this and then the field's.
  };

  // `fixed` has what the name implies, such as which reduction it is.
  template <class Args>
  RecordedOperator(std::string name, Args fixed, JaggedFunction<Args> function, Alias alias)
      : name_(std::move(name)), alias_(std::move(alias)), has_backward_(function.has_backward) {
    blank_ = signature_of(fixed, /*backward=*/false);
    replay_ = [=](SignatureReader& reader, bool backward) {
      Args args = fixed;
      visit_fields(args, backward, reader);
      const auto bytes = [=](const Runtime& runtime) {
        const auto query = function.workspace_bytes;
        return query != nullptr ? query(&runtime, args, backward).preferred : 0;
      };
      const auto enqueue = [=](Runtime& runtime, const kiln_call& call) {
        function.enqueue(runtime, args, call, backward);
      };
      return Replay{function.inspect(args, backward), {enqueue, bytes}};
    };
  }

  template <class Args>
  ManifestEntry entry_for(const Args& args, bool backward) const {
    return entry_for(signature_of(args, backward));
  }

  std::string_view name() const override { return name_; }
  std::string_view summary() const override { return ""; }
  bool claims(const codegen::Settings& fields) const override;
  std::vector<codegen::Field> problem_fields() const override;
  codegen::AnyProblem problem(const codegen::Settings& fields) const override;
  codegen::Choices buckets() const override { return {}; }
  std::vector<std::string> input_names() const override { return {}; }
  std::vector<codegen::Field> option_fields() const override { return problem_fields(); }
  BoundCall bind(TensorSet& tensors, const codegen::Settings& options) const override;
  Example example(const codegen::Settings& fields) const override;
  std::vector<Benchmark> benchmarks() const override { return {}; }

 private:
  using Signature = std::vector<std::pair<const char*, std::string>>;
  struct Call;

  struct Replay {
    Inspection inspection;
    BoundCall bound;
  };

  template <class Args>
  Signature signature_of(Args args, bool backward) const {
    SignatureWriter writer;
    visit_fields(args, backward, writer);
    return as_in_a_line(std::move(writer.fields), backward);
  }

  Signature as_in_a_line(Signature arguments, bool backward) const;
  ManifestEntry entry_for(Signature signature) const;
  Call call_with(const codegen::Settings& fields) const;

  std::string name_;
  Alias alias_;
  bool has_backward_;
  Signature blank_;
  std::function<Replay(SignatureReader&, bool backward)> replay_;
};

}  // namespace kiln::runtime
