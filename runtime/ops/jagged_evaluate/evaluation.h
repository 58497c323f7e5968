// Running expressions over jagged tensors.
#pragma once

#include <cstddef>
#include <optional>

#include "codegen/ops/jagged_evaluate/problem.h"
#include "runtime/core/call.h"
#include "runtime/ops/jagged_evaluate/column_layout.h"
#include "runtime/segments/recorded_call.h"

namespace kiln::runtime {

// One request, from its checks to its launches. It refers to the request, and to its own members.
class Evaluation {
 public:
  // Checks the shapes, and needs no tensor's data.
  explicit Evaluation(const Request& request);
  Evaluation(const Evaluation&) = delete;
  Evaluation& operator=(const Evaluation&) = delete;
  ~Evaluation() = default;

  codegen::EvaluateProblem problem() const;

  void add_to(Inspection& inspection) const;

  // Enough for any plan, and for any fewer rows or segments.
  std::size_t workspace_bytes() const;

  // Makes every remaining check and finds the kernel. Returns the bytes of workspace that it needs.
  std::size_t prepare(Runtime& runtime, const kiln_call& call);

  // These two come after that.
  Device& device() const { return executor_->device(); }
  void launch(const kiln_call& call, void* workspace) const;

 private:
  void check_memory(Operands& operands);
  codegen::PackedFields key() const;
  CallSize size() const;
  std::optional<codegen::EvaluateProblem> with_whole_outputs() const;
  device::Operand operand(int number, int vector) const;

  const Request& request_;
  Space space_;
  ColumnLayout layout_;
  bool is_in_place_ = false;
  Executor* executor_ = nullptr;
  const LoadedPlan* plan_ = nullptr;
  codegen::Phases phases_;
};

// Nothing is written unless all of them can run. They take turns with one workspace.
void evaluate(Runtime& runtime, const Requests& requests, const kiln_call& call);
std::size_t workspace_bytes_for(const Requests& requests);
Inspection inspect(const Requests& requests);

}  // namespace kiln::runtime
