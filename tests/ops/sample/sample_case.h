// One call of either kind of sampling on random data, beside the float64 distribution of each row.
#pragma once

#include <list>
#include <optional>
#include <random>

#include "tests/ops/sample/reference.h"
#include "tests/support/guarded_tensor.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {

using Values = std::vector<double>;

struct SampleCase {
  int rows = 5;
  int classes = 300;
  int features = 0;  // 0 to sample from logits.
  DType dtype = DType::kBFloat16;
  Layout layout = Layout::kContiguous;
  bool bias = false;
  std::optional<float> softcap = {};
  bool penalties = false;
  bool allowed = false;
  float temperature = 1;
  int top_k = 0;
  std::optional<float> top_p = {};
  std::optional<float> min_p = {};
  int top_count = 0;
  bool varies = false;   // Each row has settings of its own, in place of those.
  bool repeats = false;  // The rows differ only in their seeds.

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("rows", self.rows, "");
    visit("classes", self.classes, "");
    visit("features", self.features, "");
    visit("dtype", self.dtype, "");
    visit("layout", self.layout, "");
    visit("bias", self.bias, "");
    visit("softcap", self.softcap, "");
    visit("penalties", self.penalties, "");
    visit("allowed", self.allowed, "");
    visit("temperature", self.temperature, "");
    visit("top_k", self.top_k, "");
    visit("top_p", self.top_p, "");
    visit("min_p", self.min_p, "");
    visit("top_count", self.top_count, "");
    visit("varies", self.varies, "");
    visit("repeats", self.repeats, "");
  }
};

class SampleCall : public SampleCase {
 public:
  explicit SampleCall(const SampleCase& given);

  // With no `linear_weight`, `input` holds logits.
  static void draw(Runtime& runtime, const LinearSampleArgs& args, const Call& call = {});

  // Draws, and checks every output but the tokens' frequencies.
  void check(Runtime& runtime, const Call& call = {});

  const GuardedTensor& tensor(DType type, const Shape& shape, const Values& values,
                              Layout form = Layout::kContiguous);
  const GuardedTensor& output(DType type, const Shape& shape);

  LinearSampleArgs args;
  std::vector<reference::Distribution> expected;  // Just one if the rows repeat.

 private:
  int distinct_rows() const { return repeats ? 1 : rows; }
  Values random(int count, double deviation);
  const GuardedTensor& per_row(DType type, int width, const Values& distinct,
                               Layout form = Layout::kContiguous);
  void make_logits();
  void add_penalties();
  void add_mask();
  void add_settings();
  Values tokens_within_kept_classes(Runtime& runtime);

  std::mt19937 generator_{1};
  std::list<GuardedTensor> tensors_;
  Values logits_;
};

// Bit masks of `classes` columns, as int32 values.
Values mask_words(const std::vector<bool>& bits, int classes);

}  // namespace kiln::test
