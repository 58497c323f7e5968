#include <algorithm>
#include <cmath>
#include <list>
#include <random>

#include "tests/ops/cross_entropy/loss_case.h"
#include "tests/ops/linear_divergence/reference.h"
#include "tests/support/kernel_test.h"

namespace kiln::test {
namespace {

using codegen::Settings;
using Values = std::vector<double>;

struct Case {
  std::int64_t sequences = 2;
  std::int64_t length = 75;
  std::int64_t classes = 301;
  std::int64_t features = 24;
  std::int64_t teacher_features = 40;
  std::int64_t padding = 0;  // Of the student's classes. The teacher has twice as much.
  std::int64_t shift = 0;
  DType dtype = DType::kBFloat16;
  DType teacher_dtype = DType::kBFloat16;
  DType target = DType::kInt64;
  Layout layout = Layout::kContiguous;
  codegen::Reduction reduction = codegen::Reduction::kMean;
  float beta = 0;
  float upstream = 1;
  std::optional<float> divisor = {};
  std::optional<float> gap = {};  // The teacher is then the student, with this noise in its bias.
  bool bias = true;
  bool masks = false;   // Both biases have -inf for some classes.
  bool scaled = false;  // A temperature, and each side's logit scale.
  bool softcap = false;
  bool master_weights = false;
  bool entropy = true;
  bool accumulate = false;
  bool least_memory = false;
  std::string gradients = "xwb";

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
#define KILN_FIELD(name) visit(#name, self.name, "")
    KILN_FIELD(sequences), KILN_FIELD(length), KILN_FIELD(classes), KILN_FIELD(features);
    KILN_FIELD(teacher_features), KILN_FIELD(padding), KILN_FIELD(shift), KILN_FIELD(dtype);
    KILN_FIELD(teacher_dtype), KILN_FIELD(target), KILN_FIELD(layout), KILN_FIELD(reduction);
    KILN_FIELD(beta), KILN_FIELD(upstream), KILN_FIELD(divisor), KILN_FIELD(gap), KILN_FIELD(bias);
    KILN_FIELD(masks), KILN_FIELD(scaled), KILN_FIELD(softcap), KILN_FIELD(master_weights);
    KILN_FIELD(entropy), KILN_FIELD(accumulate), KILN_FIELD(least_memory), KILN_FIELD(gradients);
#undef KILN_FIELD
  }
};

// An output's exact values, and how far each may be from that.
struct Expected {
  Values values;
  Values errors;

  explicit Expected(std::size_t size) : values(size), errors(size) {}
};

class Trial {
 public:
  explicit Trial(const Case& test) : test_(test), rows_(test.sequences * test.length) {
    draw_target();
    student_ = draw_head(test.features, test.dtype);
    teacher_ = test.gap ? student_ : draw_head(test.teacher_features, test.teacher_dtype);
    if (test.gap) {
      const Values noise = draw(DType::kFloat32, test.classes, *test.gap);
      for (std::size_t j = 0; j < noise.size(); ++j)
        teacher_.bias[j] = round_to(DType::kFloat32, teacher_.bias[j] + noise[j]);
    }
    bind_options();
    bind_head(student_, test.dtype, test.padding, args_.input, args_.linear_weight,
              args_.linear_bias);
    bind_head(teacher_, test.teacher_dtype, 2 * test.padding, args_.teacher_input,
              args_.teacher_linear_weight, args_.teacher_linear_bias);
  }

  void check(Runtime& runtime) {
    expect_outputs();
    const auto [minimum, preferred] = runtime.linear_divergence_workspace_bytes(args_);
    ASSERT_LE(minimum, preferred);
    const auto bytes = static_cast<std::int64_t>(test_.least_memory ? minimum : preferred);
    const GuardedTensor workspace(DType::kFloat32, {bytes / 4});
    runtime.linear_divergence(args_, {.workspace = static_cast<char*>(workspace.view().data) +
                                                   workspace.view().byte_offset,
                                      .workspace_bytes = static_cast<std::size_t>(bytes)});
    for (const auto& [name, tensor, expected] : wanted_) {
      EXPECT_TRUE(all_close(tensor->values(), expected.values, [&](std::size_t i) {
        const double size = std::abs(expected.values[i]) + expected.errors[i];
        // An fp32 gradient is rounded for each block of rows that adds to it.
        const double roundings = tensor->dtype() == DType::kFloat32 ? 8 : 1;
        return size == 0 ? 0
                         : expected.errors[i] + roundings * rounding_error(tensor->dtype(), size);
      })) << name;
    }
  }

 private:
  // Of a logit that the GEMM has summed in fp32.
  static constexpr double kLogitError = 4e-6;

  struct Wanted {
    const char* name;
    const GuardedTensor* tensor;
    Expected expected;
  };

  Values draw(DType dtype, std::int64_t count, double deviation) {
    std::normal_distribution normal(0.0, deviation);
    Values values(count);
    for (double& value : values) value = round_to(dtype, normal(random_));
    return values;
  }

  // Only ignore_index means anything, so the other targets are no classes.
  void draw_target() {
    Values target(rows_, 1e6);
    for (std::int64_t row = 1; test_.target != DType::kNone && row < rows_; row += 4)
      target[row] = -100;
    for (std::int64_t row = 0; row < rows_; ++row) {
      const bool has_slot = row % test_.length < test_.length - test_.shift;
      if (has_slot) slot_rows_.push_back(row);
      counts_.push_back(has_slot && target[row + test_.shift] != -100);
    }
    if (test_.target != DType::kNone)
      args_.target = tensors_.emplace_back(test_.target, Shape{test_.sequences, test_.length},
                                           target, test_.layout);
  }

  reference::DivergenceHead draw_head(std::int64_t features, DType dtype) {
    reference::DivergenceHead head{static_cast<std::size_t>(features),
                                   draw(dtype, rows_ * features, 1),
                                   draw(dtype, test_.classes * features, 2 / std::sqrt(features))};
    if (test_.bias) head.bias = draw(DType::kFloat32, test_.classes, 1);
    for (std::size_t j = 1; test_.masks && j < head.bias.size(); j += 3) head.bias[j] = -INFINITY;
    return head;
  }

  void bind_options() {
    args_.beta = test_.beta;
    args_.shift = test_.shift;
    args_.reduction = static_cast<Reduction>(test_.reduction);
    args_.accumulate = test_.accumulate;
    if (test_.divisor) args_.divisor = *test_.divisor;
    if (test_.padding > 0) args_.valid_classes = test_.classes;
    if (test_.scaled) {
      args_.temperature = 1.5F;
      student_.logit_scale = *(args_.logit_scale = 0.75F);
      teacher_.logit_scale = *(args_.teacher_logit_scale = 1.25F);
    }
    if (test_.softcap) {
      student_.softcap = args_.softcap = 5.0F;
      teacher_.softcap = args_.teacher_softcap = 7.0F;
    }
  }

  // Rows that do not count, and classes that are padding, hold NaN.
  void bind_head(reference::DivergenceHead head, DType dtype, std::int64_t padding,
                 TensorRef& input, TensorRef& classifier, TensorRef& bias) {
    const auto features = static_cast<std::int64_t>(head.features);
    const std::int64_t columns = test_.classes + padding;
    for (std::size_t i = 0; i < head.input.size(); ++i) {
      if (!counts_[i / head.features]) head.input[i] = NAN;
    }
    input = tensors_.emplace_back(dtype, Shape{test_.sequences, test_.length, features}, head.input,
                                  test_.layout);
    head.classifier.resize(columns * features, NAN);
    classifier = tensors_.emplace_back(test_.master_weights ? DType::kFloat32 : dtype,
                                       Shape{columns, features}, head.classifier, test_.layout);
    head.bias.resize(columns, NAN);
    if (test_.bias)
      bias = tensors_.emplace_back(DType::kFloat32, Shape{columns}, head.bias, test_.layout);
  }

  TensorRef want(const char* name, DType dtype, const Shape& shape, Expected expected,
                 Layout layout = Layout::kContiguous, bool adds = false) {
    const Values start = adds ? draw(dtype, product_of(shape), 0.01) : Values{};
    for (std::size_t i = 0; i < start.size(); ++i) expected.values[i] += start[i];
    wanted_.push_back(
        {name, &tensors_.emplace_back(dtype, shape, start, layout), std::move(expected)});
    return tensors_.back();
  }

  // What multiplies each slot's loss.
  Values bind_upstream(const Shape& slots) {
    Values upstream(slot_rows_.size(), test_.upstream);
    if (test_.reduction == codegen::Reduction::kNone) {
      upstream = draw(DType::kFloat32, std::ssize(upstream), test_.upstream);
      args_.grad_output = tensors_.emplace_back(DType::kFloat32, slots, upstream, test_.layout);
    } else {
      args_.grad_output = test_.upstream;
    }
    return upstream;
  }

  double divisor() const {
    if (test_.reduction != codegen::Reduction::kMean) return 1;
    return test_.divisor.value_or(static_cast<float>(std::ranges::count(counts_, true)));
  }

  // An entry is rounded once, as a difference. In fp16 it may also underflow, at 2^-24 of a scale
  // that puts the largest factor near 2^14, or near 1 for reverse KL.
  void add_gradients(std::size_t row, const reference::RowDivergence& exact, double factor) {
    const double tiniest = test_.beta == 1 ? 0x1p-23 : 0x1p-36;
    const double floor = test_.dtype == DType::kFloat16 ? tiniest * test_.upstream / divisor() : 0;
    for (std::size_t j = 0; j < exact.gradient.size(); ++j) {
      const double entry = factor * exact.gradient[j];
      const double error = (kArithmeticError + rounding_error(test_.dtype, 1)) * std::abs(entry) +
                           2 * kLogitError * std::abs(factor) * exact.terms[j] + floor;
      const auto add = [&](Expected& to, std::size_t i, double operand) {
        to.values[i] += entry * operand;
        to.errors[i] += error * std::abs(operand);
      };
      add(grad_bias_, j, 1);
      for (std::size_t k = 0, width = student_.features; k < width; ++k) {
        add(grad_input_, row * width + k, student_.classifier[j * width + k]);
        add(grad_classifier_, j * width + k, student_.input[row * width + k]);
      }
    }
  }

  void expect_outputs() {
    const Shape slots = {test_.sequences, test_.length - test_.shift};
    const Values upstream = bind_upstream(slots);
    Expected losses(slot_rows_.size());
    Expected entropies(slot_rows_.size());
    Expected total(1);
    for (std::size_t slot = 0; slot < slot_rows_.size(); ++slot) {
      if (!counts_[slot_rows_[slot]]) continue;
      const reference::RowDivergence exact = reference::row_divergence(
          student_, teacher_, slot_rows_[slot], test_.beta, args_.temperature.value_or(1));
      // The loss is about the square of a distance between logits, and the error is in those.
      losses.values[slot] = exact.loss;
      losses.errors[slot] = kArithmeticError * std::abs(exact.loss) +
                            kLogitError * (std::sqrt(std::abs(exact.loss)) + kLogitError);
      entropies.values[slot] = exact.entropy;
      entropies.errors[slot] = kArithmeticError * (1 + exact.entropy);
      total.values[0] += exact.loss;
      total.errors[0] += losses.errors[slot];
      add_gradients(slot_rows_[slot], exact, upstream[slot] / divisor());
    }
    total.values[0] /= divisor();
    total.errors[0] /= divisor();
    args_.loss = test_.reduction == codegen::Reduction::kNone
                     ? want("loss", DType::kFloat32, slots, losses)
                     : want("loss", DType::kFloat32, {}, total);
    if (test_.entropy) args_.entropy = want("entropy", DType::kFloat32, slots, entropies);
    want_gradients();
  }

  void want_gradients() {
    const auto wants = [&](char letter) {
      return test_.gradients.find(letter) != std::string::npos;
    };
    if (wants('x')) {
      args_.grad_input =
          want("grad_input", test_.dtype, {test_.sequences, test_.length, test_.features},
               grad_input_, test_.layout);
    }
    if (wants('w')) {
      args_.grad_linear_weight =
          want("grad_linear_weight", test_.master_weights ? DType::kFloat32 : test_.dtype,
               {columns_, test_.features}, grad_classifier_, test_.layout, test_.accumulate);
    }
    if (wants('b') && test_.bias) {
      args_.grad_linear_bias = want("grad_linear_bias", DType::kFloat32, {columns_}, grad_bias_,
                                    test_.layout, test_.accumulate);
    }
  }

  const Case& test_;
  const std::int64_t rows_;
  const std::int64_t columns_ = test_.classes + test_.padding;
  std::mt19937 random_{3};
  std::vector<bool> counts_;
  std::vector<std::size_t> slot_rows_;
  reference::DivergenceHead student_;
  reference::DivergenceHead teacher_;
  Expected grad_input_{static_cast<std::size_t>(rows_ * test_.features)};
  Expected grad_classifier_{static_cast<std::size_t>(columns_ * test_.features)};
  Expected grad_bias_{static_cast<std::size_t>(columns_)};
  LinearDivergenceArgs args_;
  std::list<GuardedTensor> tensors_;
  std::vector<Wanted> wanted_;
};

using Divergence = KernelTest;

const std::vector<std::string> kEither = {"false", "true"};
const std::vector<std::string> kBetas = {"0", "1", "0.5", "0.001", "0.999"};

void check_covering(const Factors& factors, Cover cover = Cover::kPairs) {
  const auto is_valid = [](const Settings& settings) {
    const Case test = codegen::with_settings(Case{}, split_config(settings).first);
    return !test.divisor || test.reduction == codegen::Reduction::kMean;
  };
  check_each(covering_cases(factors, is_valid, cover),
             [](const Settings& settings, Runtime& runtime) {
               const Case test = codegen::with_settings(Case{}, split_config(settings).first);
               Trial(test).check(runtime);
             });
}

TEST_F(Divergence, Options) {
  check_covering({{"beta", kBetas},
                  {"dtype", {"bf16", "fp16", "fp32"}},
                  {"teacher_dtype", {"bf16", "fp16", "fp32"}},
                  {"target", {"none", "int32", "int64"}},
                  {"reduction", {"mean", "sum", "none"}},
                  {"divisor", {"", "7"}},
                  {"upstream", {"1", "1024"}},
                  {"length", {"30", "75"}},
                  {"bias", kEither},
                  {"scaled", kEither},
                  {"softcap", kEither},
                  {"master_weights", kEither},
                  {"entropy", kEither},
                  {"least_memory", kEither},
                  {"config.gemm", {"", "portable", "cublas"}},
                  {"gradients", {"xwb", "x", "w", "none"}}},
                 cover_of_long_sweep());
}

// These share their kernels, so they are cheap to cover.
TEST_F(Divergence, SizesLayoutsAndSchedules) {
  check_covering({{"beta", {"0", "1", "0.3"}},
                  {"classes", {"700"}},
                  {"length", {"65", "150"}},
                  {"layout", {"contiguous", "offset", "gapped", "reversed"}},
                  {"shift", {"", "2"}},
                  {"padding", {"", "11"}},
                  {"masks", kEither},
                  {"scaled", kEither},
                  {"accumulate", kEither},
                  {"least_memory", kEither},
                  {"config.gemm", {"", "cublas"}},
                  {"config.workers", {"2"}}});
}

// The logits of a block this tall are formed in parts.
TEST_F(Divergence, ABlockInParts) {
  check_covering({{"classes", {"9"}},
                  {"length", {"8300"}},
                  {"sequences", {"1"}},
                  {"config.gemm", {"", "cublas"}}});
}

TEST_F(Divergence, FewRowsAndOddClasses) {
  check_covering({{"beta", {"0", "0.5"}},
                  {"sequences", {"0", "1"}},
                  {"length", {"1", "3"}},
                  {"classes", {"1", "2051"}}});
}

TEST_F(Divergence, HalfPrecision) {
  check_covering({{"beta", kBetas}, {"dtype", {"fp16"}}, {"upstream", {"0.0001", "1", "65536"}}});
}

TEST_F(Divergence, StaysAccurateAsTheStudentNearsTheTeacher) {
  check_covering({{"beta", kBetas}, {"gap", {"0", "0.001", "0.03"}}, {"reduction", {"none"}}});
}

}  // namespace
}  // namespace kiln::test
