#pragma once

#include <cstdint>
#include <vector>

#include "codegen/any_problem.h"
#include "codegen/ops/jagged_attention/problem.h"
#include "runtime/segments/example_batch.h"

namespace kiln::runtime {

// A manifest's line: a problem, with the sizes to time it at and the choice of both directions.
struct AttentionCall {
  static constexpr std::string_view kOperator = codegen::AttentionProblem::kOperator;

  codegen::AttentionProblem problem;
  bool grad = false;
  int heads = 8;
  int kv_heads = 0;
  bool is_causal = true;
  ExampleBatch batch = {};
  std::int64_t kv_rows = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    codegen::AttentionProblem::fields(self.problem, visit);
    visit("grad", self.grad, "the forward and the backward call");
    visit("heads", self.heads, "of the queries, for a benchmark");
    visit("kv_heads", self.kv_heads, "of the keys, for a benchmark; 0 for as many");
    visit("is_causal", self.is_causal, "for a benchmark");
    ExampleBatch::fields(self.batch, visit);
    visit("kv_rows", self.kv_rows, "of the keys, for a benchmark; 0 for as many");
  }

  // Of the example, which must be a call of the form.
  std::int64_t query_rows() const {
    const bool are_few = codegen::AttentionForm::is_decode(batch.rows, batch.segments);
    return problem.form.decode && !are_few ? batch.segments : batch.rows;
  }
  std::int64_t key_rows() const {
    const std::int64_t rows = kv_rows != 0 ? kv_rows : batch.rows;
    return problem.form.cached && rows <= query_rows() ? 2 * query_rows() : rows;
  }

  std::vector<std::int64_t> widths() const {
    const codegen::AttentionForm& form = problem.form;
    return {form.head_size, form.value_size != 0 ? form.value_size : form.head_size};
  }

  double size() const {
    const auto keys = static_cast<double>(kv_rows != 0 ? kv_rows : batch.rows);
    return static_cast<double>(batch.rows) * heads + keys * (kv_heads != 0 ? kv_heads : heads);
  }

  AttentionCall canonical() const {
    codegen::require(!grad || !problem.form.backward, "grad and backward cannot both be set");
    parts();
    return *this;
  }

  std::vector<codegen::AnyProblem> parts() const {
    codegen::AttentionProblem part = problem;
    part.form.decode = codegen::AttentionForm::is_decode(query_rows(), batch.segments);
    part.form.cached = key_rows() > query_rows();
    std::vector all = {codegen::AnyProblem(part.canonical())};
    part.form.backward = true;
    if (grad) all.emplace_back(part.canonical());
    return all;
  }

  // Other lengths may need the decode pass, or not.
  std::vector<codegen::AnyProblem> companions() const {
    codegen::AttentionProblem other = problem;
    other.form.cached = key_rows() <= query_rows();
    return {codegen::AnyProblem(other.canonical())};
  }
};

}  // namespace kiln::runtime
