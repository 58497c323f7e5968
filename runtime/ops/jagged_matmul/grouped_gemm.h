#pragma once

#include <cstddef>
#include <optional>

#include "codegen/ops/jagged_matmul/problem.h"
#include "runtime/core/executor.h"
#include "runtime/ops/jagged_matmul/factors.h"
#include "templates/ops/jagged_matmul/arguments.h"

namespace kiln::runtime {

// One grouped GEMM, result = x * y, by the kernels of templates/ops/jagged_matmul/. Any two factors
// give the third, so it serves the forward pass and both gradients.
class GroupedGemm {
 public:
  // Returns nothing if the leading axes cannot merge into one axis of heads, or if jagged times
  // dense would have to be summed over them. `bias` may be absent.
  static std::optional<GroupedGemm> of(const Factors& factors, const Factor& x, const Factor& y,
                                       const Factor& result, const Tensor& bias);

  const codegen::MatmulProblem& problem() const { return problem_; }

  // Enough for any plan, on any device.
  std::size_t workspace_bytes() const;

  // The same, and for any fewer rows or segments, which may be split further or go to cuBLAS.
  std::size_t bytes_for_any_smaller() const;

  // Finds the kernels, and makes the last checks. launch() comes after it.
  void prepare(Executor& executor);
  void launch(Device& device, Stream stream, std::byte* workspace, device::Fault* fault,
              bool allows_tf32);

 private:
  GroupedGemm(const Factors& factors, int heads);

  static std::optional<GroupedGemm> per_row(const Factors& factors, const Factor& x,
                                            const Factor& y, const Factor& result);

  bool contracts() const { return problem_.form == codegen::MatmulForm::kContracted; }
  std::int64_t tiles_of_result(int rows, int columns) const;
  std::int64_t max_splits() const;
  device::MatrixGrid sums_for(std::int64_t splits) const;

  bool is_plain_gemm() const;
  bool gains_from_blas() const;
  BlasGemm for_blas(std::byte* workspace, bool allows_tf32) const;

  codegen::MatmulProblem problem_;
  device::MatmulArguments arguments_ = {};
  const LoadedPlan* plan_ = nullptr;
  const Blas* blas_ = nullptr;
};

}  // namespace kiln::runtime
