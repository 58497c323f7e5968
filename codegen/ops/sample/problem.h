#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "codegen/any_problem.h"
#include "codegen/row_bucket.h"

namespace kiln::codegen {

// templates/ops/sample/arguments.h says what each does.
enum class SampleRole : std::uint8_t { kPrepare, kGemm, kSummarise, kDraw };

// Its summarising kernel's tiles say how many columns a block takes.
struct SampleProblem {
  static constexpr std::string_view kOperator = "sample";
  static constexpr int kMaxClasses = 1 << 30;

  int classes = 0;
  DType dtype = DType::kBFloat16;
  RowBucket rows = {};
  Passed softcap = {};
  bool penalties = false;
  bool allowed = false;
  bool selects = false;
  bool log_prob = false;
  bool batch_invariant = false;
  Passed valid_classes = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("classes", self.classes, "width of a row of logits");
    visit("dtype", self.dtype, "type of the logits, or of the input: fp16, bf16 or fp32");
    visit("rows", self.rows, "number of rows; only its bucket matters");
    visit("softcap", self.softcap, "logits are capped");
    visit("penalties", self.penalties, "some classes are penalised");
    visit("allowed", self.allowed, "a bit mask excludes classes");
    visit("selects", self.selects, "there is top_k, top_p or min_p, or the best few are wanted");
    visit("log_prob", self.log_prob, "log_prob or lse is wanted");
    visit("batch_invariant", self.batch_invariant, "log_prob comes from the batch-invariant loss");
    visit("valid_classes", self.valid_classes, "for that loss, some columns are padding");
  }

  // Whether the workspace holds fp32 logits. The draw can read those that nothing has changed.
  bool stores_logits() const { return selects && (softcap || penalties || allowed); }

  SampleProblem canonical() const;
  SampleProblem fallback() const { return *this; }
  std::vector<AnyProblem> companions() const;
  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

struct LinearSampleProblem {
  static constexpr std::string_view kOperator = "linear_sample";

  SampleProblem draw = {};
  int features = 0;
  DType linear_bias = DType::kNone;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    SampleProblem::fields(self.draw, visit);
    visit("features", self.features, "width of the input and the classifier");
    visit("linear_bias", self.linear_bias, "type of the bias, or none");
  }

  bool stores_logits() const { return draw.selects || draw.penalties; }

  LinearSampleProblem canonical() const;
  LinearSampleProblem fallback() const { return *this; }
  std::vector<AnyProblem> companions() const;
  Plan plan(const DeviceProfile& profile, const Settings& overrides) const;
};

}  // namespace kiln::codegen
