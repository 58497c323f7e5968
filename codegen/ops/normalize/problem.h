#pragma once

#include <array>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"
#include "codegen/softmax/row_config.h"
#include "templates/ops/normalize/arguments.h"

namespace kiln::device {

constexpr auto names_of(RowFunction /*tag*/) {
  return std::to_array<std::string_view>({"softmax", "log_softmax", "layer_norm", "rms_norm"});
}

}  // namespace kiln::device

namespace kiln::codegen {

using device::RowFunction;

// Its plan has the kernel for the rows. If columns are summed, its tiles say how many groups fill
// the device, and a second kernel follows, which counts the sums as rows.
struct NormalizeProblem {
  static constexpr std::string_view kOperator = "normalize";
  static constexpr int kMaxColumns = 1 << 30;

  RowFunction function = RowFunction::kSoftmax;
  int columns = 0;
  RowBucket rows = {};
  Alignment alignment = Alignment::kAligned;
  DType dtype = DType::kBFloat16;
  DType weight = DType::kNone;
  DType bias = DType::kNone;
  bool residual = false;
  bool backward = false;
  bool grad_weight = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("function", self.function, "softmax, log_softmax, layer_norm or rms_norm");
    visit("columns", self.columns, "width of a row");
    visit("rows", self.rows, "number of rows; only its bucket matters");
    visit("dtype", self.dtype, "type of the rows: fp16, bf16 or fp32");
    visit("alignment", self.alignment, "where rows start: aligned, shifted or any");
    visit("weight", self.weight, "type of a norm's weight, or none");
    visit("bias", self.bias, "type of its bias, or of that one's gradient; or none");
    visit("residual", self.residual, "a residual is added, or the gradient of that sum");
    visit("backward", self.backward, "the backward call alone");
    visit("grad_weight", self.grad_weight, "the backward call gives the weight's gradient");
  }

  bool is_norm() const {
    return function == RowFunction::kLayerNorm || function == RowFunction::kRmsNorm;
  }

  // How many of the weight and the bias get a gradient.
  int summed_gradients() const {
    return backward ? int{grad_weight} + int{bias != DType::kNone} : 0;
  }

  NormalizeProblem canonical() const;

  NormalizeProblem fallback() const {
    NormalizeProblem problem = *this;
    problem.alignment = Alignment::kAny;
    return problem;
  }

  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
