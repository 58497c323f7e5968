// One call of a loss on random data, compared in full with the reference: the part that both
// losses share.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <random>
#include <string_view>

#include "codegen/ops/cross_entropy/problem.h"
#include "tests/ops/cross_entropy/reference.h"
#include "tests/support/combinations.h"
#include "tests/support/guarded_tensor.h"

namespace kiln::test {

enum class Gradient : std::uint8_t { kNone, kFused, kFusedInPlace, kBackward, kBackwardInPlace };
enum class Source : std::uint8_t { kAbsent, kHost, kDevice, kPerRow };

constexpr auto names_of(Gradient /*tag*/) {
  return std::to_array<std::string_view>(
      {"none", "fused", "fused_in_place", "backward", "backward_in_place"});
}

constexpr auto names_of(Source /*tag*/) {
  return std::to_array<std::string_view>({"absent", "host", "device", "per_row"});
}

struct LossCase {
  std::string rows = "5";  // Leading dimensions, such as "2x3", or "scalar" for none.
  std::int64_t classes = 100;
  DType dtype = DType::kBFloat16;
  DType target = DType::kInt64;
  DType weight = DType::kNone;
  DType given_classes = DType::kNone;
  Layout layout = Layout::kContiguous;
  Layout grad_layout = Layout::kContiguous;
  codegen::Reduction reduction = codegen::Reduction::kMean;
  Gradient gradient = Gradient::kNone;
  Source grad_output = Source::kAbsent;
  Source temperature = Source::kAbsent;
  Source divisor = Source::kAbsent;
  std::optional<std::int64_t> ignore_index = {};
  std::optional<float> label_smoothing = {};
  std::optional<float> softcap = {};
  std::optional<float> z_loss = {};
  std::int64_t padding = 0;  // Columns past the classes, which hold NaN.
  std::int64_t top_k = 0;    // Lowered to the number of classes.
  bool lse = true;
  bool entropy = false;
  bool argmax = false;
  bool rank = false;
  bool batch_invariant = false;
  bool own_workspace = true;
  bool sharded = false;  // The classes are split unevenly, and any padding has a shard to itself.
  int seed = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
#define KILN_FIELD(name) visit(#name, self.name, "")
    KILN_FIELD(rows), KILN_FIELD(classes), KILN_FIELD(dtype), KILN_FIELD(target),
        KILN_FIELD(weight);
    KILN_FIELD(given_classes), KILN_FIELD(layout), KILN_FIELD(grad_layout), KILN_FIELD(reduction);
    KILN_FIELD(gradient), KILN_FIELD(grad_output), KILN_FIELD(temperature), KILN_FIELD(divisor);
    KILN_FIELD(ignore_index), KILN_FIELD(label_smoothing), KILN_FIELD(softcap), KILN_FIELD(z_loss);
    KILN_FIELD(padding), KILN_FIELD(top_k), KILN_FIELD(lse), KILN_FIELD(entropy),
        KILN_FIELD(argmax);
    KILN_FIELD(rank), KILN_FIELD(batch_invariant), KILN_FIELD(own_workspace), KILN_FIELD(seed);
    KILN_FIELD(sharded);
#undef KILN_FIELD
  }

  // Whether the options make sense together.
  bool is_valid() const;
};

// For fp32 sums and fast exponentials, relative to the size of the terms.
inline constexpr double kArithmeticError = 2e-5;

// Whether fp32 results agree with the reference.
testing::AssertionResult matches(const std::vector<double>& actual,
                                 const std::vector<double>& expected);

// Below this, fp32 arithmetic may flush a probability to zero.
inline constexpr double kUnderflow = 1e-37;

// The values of each option of a LossCase.
Factors loss_option_factors();

// Each factor takes one of its values half the time, as few callers pass many options.
void add_random_settings(const Factors& factors, std::mt19937& random, codegen::Settings& settings);

Shape parse_shape(const std::string& text);
Shape joined(Shape outer, const Shape& inner);
std::int64_t product_of(const Shape& shape);

// The data of a case, as the reference and as Kiln take it. An operator adds where the logits
// come from, and its gradients.
class LossTrial {
 protected:
  // `leading` is the shape of the logits without their classes.
  LossTrial(const LossCase& test, Shape leading);

  // All but the gradients and the statistics.
  void bind_outputs(const reference::CrossEntropyOutput& expected);

  // With a status word that must stay clear, and a guarded workspace if the case has its own.
  Call call_with(std::size_t workspace_bytes);

  // A run of the columns.
  struct Shard {
    std::int64_t first;
    std::int64_t count;
  };
  std::vector<Shard> shards() const;

  // The part of a tensor, if there is one, that belongs to a shard along `dim`.
  TensorRef part_of(TensorRef tensor, std::size_t dim, Shard shard);

  // Makes the forward calls for each shard's summary, and the one that merges them.
  // args_for(shard) gives a shard's arguments, apart from those that this adds.
  template <class ArgsFor, class Forward>
  void forward_in_shards(ArgsFor args_for, Forward forward) {
    const std::vector<Shard> all = shards();
    const GuardedTensor& summaries = output(DType::kInt32, summaries_shape(std::ssize(all)));
    for (std::size_t i = 0; i < all.size(); ++i) {
      auto own = args_for(all[i]);
      own.shard_summary = slice_of(summaries, static_cast<std::int64_t>(i));
      forward(own);
    }
    for (const Wanted& wanted : wanted_) EXPECT_TRUE(wanted.tensor->untouched()) << wanted.name;
    auto own = args_for(all.back());
    own.shard_summaries = summaries;
    forward(own);
  }

  // Checks what was wanted, and that no input but `overwritten` has changed.
  void compare(const GuardedTensor* overwritten) const;

  template <class Distribution>
  std::vector<double> draw(DType dtype, std::size_t count, Distribution distribution) {
    std::vector<double> values(count);
    for (double& value : values) value = round_to(dtype, distribution(random_));
    return values;
  }

  // Leaves the value for each row in `values`.
  Scalar draw_scalar(Source source, double lowest, double highest, std::vector<double>& values);

  const GuardedTensor& input(DType dtype, const Shape& shape, const std::vector<double>& values,
                             Layout layout = Layout::kContiguous);
  const GuardedTensor& output(DType dtype, const Shape& shape, Layout layout = Layout::kContiguous);
  TensorRef want(const char* name, DType dtype, const Shape& shape,
                 const std::vector<double>& values);

  // A tensor with one value for each row can have any strides at all.
  Layout row_layout() const;

  // Rows of classes, each followed by the case's padding.
  std::vector<double> padded(const std::vector<double>& rows, double filler) const;

  Shape with_last(std::int64_t extent) const { return joined(leading, {extent}); }
  bool is_ignored(std::size_t row) const {
    return !given.target.empty() && given.target[row] == given.ignore_index;
  }

  const LossCase& test;
  const Shape leading;
  reference::CrossEntropyInput given;
  CrossEntropyArgs args;  // Without the logits and the target.
  bool ranks_ignored_rows = true;

 private:
  struct Wanted {
    const char* name;
    const GuardedTensor* tensor;
    std::vector<double> values;
  };

  std::vector<double> draw_classes(std::size_t count);
  Shape summaries_shape(std::int64_t shards) const;
  TensorRef slice_of(const GuardedTensor& tensor, std::int64_t index);
  void draw_target();
  void draw_options();
  void draw_given_classes();

  std::mt19937 random_;
  std::list<GuardedTensor> inputs_;
  std::list<GuardedTensor> outputs_;
  std::list<Tensor> views_;
  std::vector<Wanted> wanted_;
};

}  // namespace kiln::test
