#include "tests/operators/cross_entropy/random_case.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <random>
#include <sstream>

#include "tests/reference/cross_entropy.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

constexpr std::int64_t kGivenCount = 37;  // More than a warp.

// Below this, fp32 arithmetic may flush a probability to zero.
constexpr double kUnderflow = 1e-37;

Shape parse_shape(const std::string& text) {
  Shape shape;
  std::istringstream extents(text == "scalar" ? "" : text);
  for (std::string extent; std::getline(extents, extent, 'x');) shape.push_back(std::stoll(extent));
  return shape;
}

std::vector<double> as_doubles(const std::vector<std::int64_t>& integers) {
  return {integers.begin(), integers.end()};
}

// The data of a case, as the reference and as Kiln take it.
class Trial {
 public:
  explicit Trial(const RandomCase& test)
      : test_(test), leading_(parse_shape(test.rows)), random_(test.seed) {
    input_.rows = 1;
    for (const std::int64_t extent : leading_) input_.rows *= extent;
    input_.classes = test.classes;
    draw_logits();
    draw_target();
    draw_options();
    expected_ = reference::cross_entropy(input_);
  }

  void run(Runtime& runtime) {
    bind_outputs();
    const bool separate = test_.gradient >= Gradient::kBackward;
    if (separate) args_.statistics = output(DType::kFloat32, with_last(2));
    if (grad_ != nullptr && !separate) args_.grad_logits = *grad_;

    Call call{.status = input(DType::kInt64, {3}, {0, 0, 0})};
    if (test_.own_workspace) {
      call.workspace_bytes = runtime.cross_entropy_workspace_bytes(args_);
      const DLTensor& workspace =
          output(DType::kFloat32, {static_cast<std::int64_t>(call.workspace_bytes / 4)}).view();
      call.workspace = static_cast<char*>(workspace.data) + workspace.byte_offset;
    }
    runtime.cross_entropy(args_, call);
    if (separate) {
      args_.grad_logits = *grad_;
      runtime.cross_entropy_backward(args_, call);
    }
  }

  void compare() const {
    for (const auto& [name, tensor, values] : wanted_) {
      EXPECT_TRUE(is_float(tensor->dtype()) ? matches(tensor->values(), values)
                                            : all_equal(tensor->values(), values))
          << name;
    }
    if (grad_ != nullptr) {
      const std::vector<double> grad = padded(expected_.grad, 0);
      const std::vector<double> terms = padded(expected_.grad_terms, 0);
      EXPECT_TRUE(all_close(grad_->values(), grad, [&](std::size_t i) {
        const double error = kArithmeticError * terms[i];
        return terms[i] == 0
                   ? 0
                   : error + kUnderflow + rounding_error(test_.dtype, std::abs(grad[i]) + error);
      })) << "grad_logits";
    }
    for (const GuardedTensor& tensor : inputs_) EXPECT_TRUE(&tensor == grad_ || tensor.untouched());
  }

 private:
  struct Wanted {
    const char* name;
    const GuardedTensor* tensor;
    std::vector<double> values;
  };

  Shape with_last(std::int64_t extent) const {
    Shape shape = leading_;
    shape.push_back(extent);
    return shape;
  }

  Shape logits_shape() const { return with_last(test_.classes + test_.padding); }

  std::vector<double> padded(const std::vector<double>& rows, double filler) const {
    std::vector<double> result;
    for (auto row = rows.begin(); row != rows.end(); row += test_.classes) {
      result.insert(result.end(), row, row + test_.classes);
      result.insert(result.end(), test_.padding, filler);
    }
    return result;
  }

  template <class Distribution>
  std::vector<double> draw(DType dtype, std::size_t count, Distribution distribution) {
    std::vector<double> values(count);
    for (double& value : values) value = round_to(dtype, distribution(random_));
    return values;
  }

  std::vector<double> draw_classes(std::size_t count) {
    return draw(DType::kInt64, count,
                std::uniform_int_distribution<int>(0, static_cast<int>(test_.classes) - 1));
  }

  const GuardedTensor& input(DType dtype, const Shape& shape, const std::vector<double>& values,
                             Layout layout = Layout::kContiguous) {
    return inputs_.emplace_back(dtype, shape, values, layout);
  }

  const GuardedTensor& output(DType dtype, const Shape& shape,
                              Layout layout = Layout::kContiguous) {
    return outputs_.emplace_back(dtype, shape, layout);
  }

  TensorRef want(const char* name, DType dtype, const Shape& shape,
                 const std::vector<double>& values) {
    wanted_.push_back({name, &output(dtype, shape), values});
    return *wanted_.back().tensor;
  }

  // A tensor with one value for each row can have any strides at all.
  Layout row_layout() const {
    return test_.layout == Layout::kContiguous ? Layout::kContiguous : Layout::kEveryOther;
  }

  void draw_logits() {
    input_.logits =
        draw(test_.dtype, input_.rows * input_.classes, std::normal_distribution(1.0, 3.0));
    logits_ = &input(test_.dtype, logits_shape(), padded(input_.logits, NAN), test_.layout);
    args_.logits = *logits_;
    if (test_.padding > 0) args_.valid_classes = test_.classes;
  }

  void draw_target() {
    args_.ignore_index = test_.ignore_index;
    input_.ignore_index = test_.ignore_index.value_or(-100);
    if (is_index(test_.target)) {
      std::vector<double> targets = draw_classes(input_.rows);
      // The ends of a row take another path than its middle.
      for (std::size_t row = 0; row < input_.rows; ++row) {
        if (row % 5 == 1) targets[row] = static_cast<double>(input_.ignore_index);
        if (row % 5 == 2) targets[row] = 0;
        if (row % 5 == 3) targets[row] = static_cast<double>(test_.classes - 1);
      }
      input_.target.assign(targets.begin(), targets.end());
      args_.target = input(test_.target, leading_, targets, row_layout());
    } else if (is_float(test_.target)) {
      const double most = 2 / static_cast<double>(test_.classes);
      input_.probabilities =
          draw(test_.target, input_.logits.size(), std::uniform_real_distribution(0.0, most));
      args_.target =
          input(test_.target, logits_shape(), padded(input_.probabilities, NAN), test_.grad_layout);
    }
    if (test_.weight != DType::kNone) {
      input_.weight = draw(test_.weight, input_.classes, std::uniform_real_distribution(0.25, 2.0));
      args_.weight = input(test_.weight, {test_.classes}, input_.weight, test_.layout);
    }
  }

  // Leaves the value for each row in `values`.
  Scalar draw_scalar(Source source, double lowest, double highest, std::vector<double>& values) {
    if (source == Source::kAbsent) return {};
    const std::uniform_real_distribution range(lowest, highest);
    if (source == Source::kPerRow) {
      values = draw(DType::kFloat32, input_.rows, range);
      return input(DType::kFloat32, leading_, values, row_layout());
    }
    const std::vector<double> one = draw(DType::kFloat32, 1, range);
    values.assign(std::max<std::size_t>(input_.rows, 1), one[0]);
    if (source == Source::kHost) return static_cast<float>(one[0]);
    return input(DType::kFloat32, {}, one);
  }

  void draw_options() {
    args_.reduction = static_cast<Reduction>(test_.reduction);
    input_.mean = args_.reduction == Reduction::kMean;
    args_.label_smoothing = test_.label_smoothing;
    input_.label_smoothing = test_.label_smoothing.value_or(0);
    args_.z_loss = test_.z_loss;
    input_.z_loss = test_.z_loss.value_or(0);
    input_.softcap = args_.softcap = test_.softcap;
    args_.batch_invariant = test_.batch_invariant;
    args_.temperature = draw_scalar(test_.temperature, 0.5, 2, input_.temperature);
    args_.grad_output = draw_scalar(test_.grad_output, -3, 3, input_.grad_output);
    std::vector<double> divisor;
    args_.divisor = draw_scalar(test_.divisor, 1, 9, divisor);
    if (!divisor.empty()) input_.divisor = divisor[0];
  }

  void bind_outputs() {
    constexpr DType kFloat = DType::kFloat32;
    if (test_.target != DType::kNone) {
      args_.loss = args_.reduction == Reduction::kNone
                       ? want("loss", kFloat, leading_, expected_.row_loss)
                       : want("loss", kFloat, {}, {expected_.loss});
    }
    if (test_.lse) args_.lse = want("lse", kFloat, leading_, expected_.lse);
    if (test_.entropy) args_.entropy = want("entropy", kFloat, leading_, expected_.entropy);
    if (test_.argmax)
      args_.argmax = want("argmax", DType::kInt64, leading_, as_doubles(expected_.argmax));
    if (test_.rank) args_.rank = want("rank", DType::kInt64, leading_, as_doubles(expected_.rank));
    if (const std::int64_t k = std::min(test_.top_k, test_.classes); k > 0) {
      std::vector<double> classes;
      for (std::size_t row = 0; row < input_.rows; ++row) {
        for (const std::int64_t best : top_classes(input_, row, k))
          classes.push_back(static_cast<double>(best));
      }
      args_.top_classes = want("top_classes", DType::kInt64, with_last(k), classes);
      args_.top_log_probs = want("top_log_probs", kFloat, with_last(k), log_probs_of(classes, k));
    }
    if (test_.given_classes != DType::kNone) {
      const std::vector<double> classes = draw_classes(input_.rows * kGivenCount);
      args_.given_classes =
          input(test_.given_classes, with_last(kGivenCount), classes, test_.layout);
      args_.given_log_probs = want("given_log_probs", kFloat, with_last(kGivenCount),
                                   log_probs_of(classes, kGivenCount));
    }
    if (test_.gradient == Gradient::kFusedInPlace || test_.gradient == Gradient::kBackwardInPlace) {
      grad_ = logits_;
    } else if (test_.gradient != Gradient::kNone) {
      grad_ = &output(test_.dtype, logits_shape(), test_.grad_layout);
    }
  }

  std::vector<double> log_probs_of(const std::vector<double>& classes, std::size_t per_row) const {
    std::vector<double> log_probs(classes.size());
    for (std::size_t i = 0; i < classes.size(); ++i) {
      log_probs[i] =
          expected_.log_probs[i / per_row * input_.classes + static_cast<std::size_t>(classes[i])];
    }
    return log_probs;
  }

  const RandomCase& test_;
  const Shape leading_;
  std::mt19937 random_;
  reference::CrossEntropyInput input_;
  reference::CrossEntropyOutput expected_;
  CrossEntropyArgs args_;
  std::list<GuardedTensor> inputs_;
  std::list<GuardedTensor> outputs_;
  std::vector<Wanted> wanted_;
  const GuardedTensor* logits_ = nullptr;
  const GuardedTensor* grad_ = nullptr;
};

}  // namespace

bool RandomCase::is_valid() const {
  if (target == DType::kNone) {
    return gradient == Gradient::kNone && weight == DType::kNone && !label_smoothing && !z_loss &&
           !rank && divisor == Source::kAbsent && grad_output == Source::kAbsent;
  }
  return (is_index(target) || (!rank && ignore_index.value_or(-1) < 0)) &&
         (divisor == Source::kAbsent || reduction == codegen::Reduction::kMean) &&
         (grad_output != Source::kPerRow || reduction == codegen::Reduction::kNone);
}

void RandomCase::check(Runtime& runtime) const {
  Trial trial(*this);
  trial.run(runtime);
  trial.compare();
}

testing::AssertionResult matches(const std::vector<double>& actual,
                                 const std::vector<double>& expected) {
  return all_close(actual, expected, [&](std::size_t i) {
    return kArithmeticError / 2 * std::max(1.0, std::abs(expected[i]));
  });
}

}  // namespace kiln::test
