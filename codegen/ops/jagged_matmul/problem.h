#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"

namespace kiln::codegen {

// What the packed rows are multiplied by: one matrix, one for each segment, other packed rows along
// the ragged axis, or one matrix for each row.
enum class MatmulForm : std::uint8_t { kShared, kSegments, kContracted, kRows };

constexpr auto names_of(MatmulForm /*tag*/) {
  return std::to_array<std::string_view>({"shared", "segments", "contracted", "rows"});
}

// A contraction's plan has both.
enum class MatmulRole : std::uint8_t { kProduct, kSumSplits };

// One GEMM, as templates/ops/jagged_matmul/arguments.h describes.
struct MatmulProblem {
  static constexpr std::string_view kOperator = "jagged_matmul";

  DType dtype = DType::kBFloat16;
  MatmulForm form = MatmulForm::kSegments;
  int width = 256;
  int columns = 256;
  bool transpose_other = false;
  bool bias = false;
  bool aligned = true;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("dtype", self.dtype, "type of every tensor: fp16, bf16 or fp32");
    visit("form", self.form, "of the other operand: shared, segments, contracted or rows");
    visit("width", self.width, "elements in a row of the values");
    visit("columns", self.columns, "of the result");
    visit("transpose_other", self.transpose_other,
          "a dense operand is stored as a linear weight is");
    visit("bias", self.bias, "a bias is added");
    visit("aligned", self.aligned, "the operands' rows start at multiples of 16 bytes");
  }

  MatmulProblem canonical() const;
  MatmulProblem fallback() const;
  MatmulProblem last_resort() const;  // Never transposed: its strides say how an operand lies.
  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
