#include "tests/ops/linear_cross_entropy/random_case.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <span>

#include "tests/ops/linear_cross_entropy/reference.h"

namespace kiln::test {
namespace {

using Values = std::vector<double>;

// The limit on the norm of a bf16 gradient's error, over the gradient's own.
constexpr double kNormError = 3.5e-3;

Shape slot_shape(const LinearCase& test) {
  Shape rows = parse_shape(test.loss.rows);
  if (test.shift > 0) rows.back() -= test.shift;
  return joined(rows, parse_shape(test.positions));
}

class Trial : LossTrial {
 public:
  explicit Trial(const LinearCase& linear)
      : LossTrial(linear.loss, slot_shape(linear)),
        linear_(linear),
        rows_(parse_shape(test.rows)),
        bias_shape_(joined({test.classes + test.padding}, parse_shape(linear.positions))) {
    data_ = {.rows = static_cast<std::size_t>(product_of(rows_)),
             .features = static_cast<std::size_t>(linear.features),
             .positions = static_cast<std::size_t>(product_of(parse_shape(linear.positions))),
             .sequence = static_cast<std::size_t>(linear.shift > 0 ? rows_.back() : 1),
             .shift = static_cast<std::size_t>(linear.shift)};
    ranks_ignored_rows = false;
    if (drops()) choose_likely_targets();
    draw_operands();
    place_target();
    own_.grad_lse = draw_scalar(linear.grad_lse, -0.5, 0.5, given.grad_lse);
    own_.grad_entropy = draw_scalar(linear.grad_entropy, -0.5, 0.5, given.grad_entropy);
    own_.token_scaling = given.token_scaling = linear.token_scaling;
    if (linear.grad_given) draw_given_gradient();
    data_.loss = given;
    data_.filter_eps = (1 + kArithmeticError) * linear.filter_eps.value_or(0);
    expected_ = reference::linear_cross_entropy(data_);
    given.logits = data_.loss.logits;
    bind_outputs(expected_.loss);
    if (linear.accuracy) want_accuracy();
    if (linear.mean_logit)
      own_.mean_logit = want("mean_logit", DType::kFloat32, leading, expected_.loss.mean_logit);
    if (linear.log_sum_sq_probs) {
      own_.log_sum_sq_probs =
          want("log_sum_sq_probs", DType::kFloat32, leading, expected_.loss.log_sum_sq_probs);
    }
  }

  void check(Runtime& runtime) {
    const bool separate = test.gradient >= Gradient::kBackward;
    if (separate) args.statistics = output(DType::kFloat32, with_last(4));
    take_shared_arguments();
    test.sharded ? run_in_shards(runtime, separate) : run(runtime, separate);
    compare(nullptr);
    for (const WantedGradient& gradient : gradients_) compare_gradient(gradient);
    if (filter_report_ != nullptr) check_filter_report();
  }

 private:
  struct WantedGradient {
    const char* name;
    std::vector<const GuardedTensor*> parts;  // It is their sum.
    reference::Gradient exact;
    Values start;

    DType dtype() const { return parts.front()->dtype(); }

    Values values() const {
      Values sum = parts.front()->values();
      for (const GuardedTensor* part : std::span(parts).subspan(1))
        std::ranges::transform(sum, part->values(), sum.begin(), std::plus());
      return sum;
    }
  };

  void forward(Runtime& runtime, const LinearCrossEntropyArgs& own) {
    runtime.linear_cross_entropy(own, call_for(runtime, own, /*backward=*/false));
  }

  void backward(Runtime& runtime, const LinearCrossEntropyArgs& own) {
    runtime.linear_cross_entropy_backward(own, call_for(runtime, own, /*backward=*/true));
  }

  void run(Runtime& runtime, bool separate) {
    if (test.gradient != Gradient::kNone && !separate) bind_gradients();
    if (separate) own_.exponentials = room_to_keep();
    forward(runtime, own_);
    if (!separate) return;
    // A second call finds the exponentials spent, or else as they were.
    for (int call = 0; call < (linear_.kept_rows > 0 ? 2 : 1); ++call) {
      bind_gradients();
      backward(runtime, own_);
    }
  }

  // By the formula in the docs.
  TensorRef room_to_keep() {
    if (linear_.kept_rows == 0) return {};
    const std::int64_t row = (test.classes * size_of(test.dtype) * 65 / 64 + 256) / 4 + 1;
    return tensors_.emplace_back(DType::kFloat32, Shape{32 + linear_.kept_rows * row});
  }

  void run_in_shards(Runtime& runtime, bool has_gradients) {
    std::map<std::int64_t, TensorRef> kept;
    for (const Shard shard : shards()) kept[shard.first] = room_to_keep();
    const auto args_for = [&](Shard shard) {
      LinearCrossEntropyArgs own = own_;
      own.exponentials = kept.at(shard.first);
      own.class_start = shard.first;
      for (TensorRef* tensor :
           {&own.linear_weight, &own.linear_bias, &own.grad_linear_weight, &own.grad_linear_bias})
        *tensor = part_of(*tensor, 0, shard);
      if (is_float(test.target)) own.target = part_of(own.target, rows_.size(), shard);
      return own;
    };
    forward_in_shards(args_for, [&](const auto& own) { forward(runtime, own); });
    if (!has_gradients) return;
    bind_gradients();
    for (const Shard shard : shards()) {
      if (shard.first > 0 && own_.grad_input.get() != nullptr) {
        own_.grad_input = tensors_.emplace_back(DType::kFloat32, joined(rows_, {linear_.features}),
                                                test.grad_layout);
        gradients_.front().parts.push_back(&tensors_.back());
      }
      backward(runtime, args_for(shard));
    }
  }

  bool drops() const { return linear_.filter_eps.value_or(0) > 0; }

  // For filtering, each class has a topic and each row makes one topic likely, through a feature
  // that they share. Two topics are never likely, and the others for runs of rows of unequal
  // length.
  static constexpr std::size_t kTopics = 5;
  static std::size_t topic_of_class(std::size_t index) { return index % kTopics; }
  std::size_t topic_of_row(std::size_t row) const {
    return 10 * row < 5 * data_.rows ? 0 : 10 * row < 8 * data_.rows ? 1 : 2;
  }

  // Through one more feature, a few rows also make a few scattered classes likely.
  template <class TopicOf>
  void add_topics(Values& matrix, double strength, std::size_t rarity, TopicOf topic_of) const {
    for (std::size_t row = 0; drops() && row < matrix.size() / data_.features; ++row) {
      for (std::size_t topic = 0; topic < kTopics; ++topic)
        matrix[row * data_.features + topic] = topic == topic_of(row) ? strength : 0;
      matrix[row * data_.features + kTopics] = row % rarity == 4 ? 3.5 : 0;
    }
  }

  // The first row's is unlikely, so that only its being a target keeps its tile.
  void choose_likely_targets() {
    for (std::size_t slot = 0; slot < given.rows; ++slot) {
      if (is_ignored(slot)) continue;
      const std::size_t topic = slot == 0 ? kTopics - 1 : topic_of_row(data_.row_of(slot));
      given.target[slot] = static_cast<std::int64_t>(
          given.target[slot] / kTopics % (given.classes / kTopics) * kTopics + topic);
    }
  }

  // Ranks can only be compared if the logits are exact, which they are on a grid. It gives ties,
  // too.
  Values draw_operand(DType dtype, std::size_t count, double deviation, double grid) {
    Values values = draw(dtype, count, std::normal_distribution(0.0, deviation));
    if (test.argmax || test.rank || test.top_k > 0 || linear_.accuracy) {
      for (double& value : values) value = round_to(dtype, std::round(value / grid) * grid);
    }
    return values;
  }

  void draw_operands() {
    const std::size_t class_rows = given.classes * data_.positions;
    data_.input = draw_operand(test.dtype, data_.rows * data_.features, 1, 1.0 / 8);
    add_topics(data_.input, 4, 100, [&](std::size_t row) { return topic_of_row(row); });
    Values spoiled(data_.input.size(), NAN);  // Rows that are left out must not be read.
    for (std::size_t slot = 0; slot < given.rows; ++slot) {
      const std::size_t first = data_.row_of(slot) * data_.features;
      if (!is_ignored(slot)) std::copy_n(&data_.input[first], data_.features, &spoiled[first]);
    }
    own_.input = input(test.dtype, joined(rows_, {linear_.features}), spoiled, test.layout);

    const DType dtype = linear_.master_weights ? DType::kFloat32 : test.dtype;
    Values classifier = draw_operand(dtype, class_rows * data_.features,
                                     linear_.spread / std::sqrt(linear_.features), 1.0 / 64);
    add_topics(classifier, 2, 500, topic_of_class);
    for (const double value : classifier) data_.classifier.push_back(round_to(test.dtype, value));
    classifier.resize(product_of(bias_shape_) * data_.features, NAN);
    own_.linear_weight = input(dtype, joined(bias_shape_, {linear_.features}), classifier,
                               class_layout(test.layout));
    if (linear_.bias == DType::kNone) return;
    Values bias = data_.bias = draw_operand(linear_.bias, class_rows, drops() ? 0.4 : 1, 1.0 / 8);
    bias.resize(product_of(bias_shape_), NAN);
    own_.linear_bias = input(linear_.bias, bias_shape_, bias, row_layout());
  }

  // Several dimensions of positions must share one stride.
  Layout class_layout(Layout layout) const {
    return bias_shape_.size() > 2 ? Layout::kContiguous : layout;
  }

  // What the shift passes over is a bad target, or NaN.
  void place_target() {
    if (test.target == DType::kNone) return;
    const bool spreads = is_float(test.target);
    const Shape per_row = spreads ? bias_shape_ : parse_shape(linear_.positions);
    Values values(data_.rows * product_of(per_row), spreads ? NAN : 1e9);
    for (std::size_t slot = 0; slot < given.rows; ++slot) {
      double* first = &values[(data_.row_of(slot) + data_.shift) * product_of(per_row) +
                              slot % data_.positions];
      if (!spreads) *first = static_cast<double>(given.target[slot]);
      for (std::size_t j = 0; spreads && j < given.classes; ++j)
        first[j * data_.positions] = given.probabilities[slot * given.classes + j];
    }
    own_.target = input(test.target, joined(rows_, per_row), values, row_layout());
  }

  // That of padding, and of an ignored slot, must not matter.
  void draw_given_gradient() {
    given.grad_given = draw(DType::kFloat32, given.given_classes.size(),
                            std::uniform_real_distribution(-0.1, 0.1));
    const std::size_t count = given.grad_given.size() / given.rows;
    Values spoiled = given.grad_given;
    for (std::size_t i = 0; i < spoiled.size(); ++i) {
      if (given.given_classes[i] == -1 || is_ignored(i / count)) spoiled[i] = NAN;
    }
    own_.grad_given_log_probs =
        input(DType::kFloat32, with_last(static_cast<std::int64_t>(count)), spoiled, test.layout);
  }

  void want_accuracy() {
    Values correct;
    double total = 0;
    double counted = 0;
    for (std::size_t slot = 0; slot < given.rows; ++slot) {
      correct.push_back(!is_ignored(slot) && expected_.loss.argmax[slot] == given.target[slot] ? 1
                                                                                               : 0);
      total += correct.back();
      counted += is_ignored(slot) ? 0 : 1;
    }
    own_.accuracy = args.reduction == Reduction::kNone
                        ? want("accuracy", DType::kFloat32, leading, correct)
                        : want("accuracy", DType::kFloat32, {}, {total / counted});
  }

  void take_shared_arguments() {
#define KILN_TAKE(name) own_.name = args.name
    KILN_TAKE(weight), KILN_TAKE(given_classes), KILN_TAKE(reduction), KILN_TAKE(ignore_index),
        KILN_TAKE(label_smoothing);
    KILN_TAKE(softcap), KILN_TAKE(temperature), KILN_TAKE(z_loss), KILN_TAKE(valid_classes),
        KILN_TAKE(divisor);
    KILN_TAKE(grad_output), KILN_TAKE(batch_invariant), KILN_TAKE(loss), KILN_TAKE(lse),
        KILN_TAKE(statistics), KILN_TAKE(entropy);
    KILN_TAKE(argmax), KILN_TAKE(rank), KILN_TAKE(top_classes), KILN_TAKE(top_log_probs),
        KILN_TAKE(given_log_probs);
#undef KILN_TAKE
    own_.shift = linear_.shift;
    own_.accumulate = linear_.accumulate;
    own_.batch_chunk_size = linear_.batch_chunk_size;
    own_.filter_eps = linear_.filter_eps;
    own_.exact_grad_input = linear_.exact_grad_input;
    own_.exact_grad_linear_weight = linear_.exact_grad_linear_weight;
    if (!linear_.filter_eps) return;
    filter_report_ = &output(DType::kFloat32, {2});
    own_.filter_report = *filter_report_;
  }

  TensorRef want_gradient(const char* name, DType dtype, const Shape& shape, Layout layout,
                          reference::Gradient exact, bool adds) {
    const std::size_t size = product_of(shape);
    exact.values.resize(size);
    exact.terms.resize(size);
    exact.droppable.resize(size);
    const Values start = adds ? draw(dtype, size, std::normal_distribution(0.0, 0.01)) : Values{};
    gradients_.push_back(
        {name, {&tensors_.emplace_back(dtype, shape, start, layout)}, exact, start});
    return tensors_.back();
  }

  void bind_gradients() {
    const auto wants = [&](char letter) {
      return linear_.gradients.find(letter) != std::string::npos;
    };
    if (linear_.exact_grad_input) expected_.input.droppable.clear();
    if (linear_.exact_grad_linear_weight) {
      expected_.classifier.droppable.clear();
      expected_.bias.droppable.clear();
    }
    if (wants('x'))
      own_.grad_input = want_gradient("grad_input", test.sharded ? DType::kFloat32 : test.dtype,
                                      joined(rows_, {linear_.features}), test.grad_layout,
                                      expected_.input, false);
    if (wants('w')) {
      own_.grad_linear_weight =
          want_gradient("grad_linear_weight", linear_.wide_gradient ? DType::kFloat32 : test.dtype,
                        joined(bias_shape_, {linear_.features}), class_layout(test.grad_layout),
                        expected_.classifier, linear_.accumulate);
    }
    if (wants('b') && linear_.bias != DType::kNone) {
      own_.grad_linear_bias = want_gradient("grad_linear_bias", linear_.bias, bias_shape_,
                                            row_layout(), expected_.bias, linear_.accumulate);
    }
  }

  Call call_for(Runtime& runtime, const LinearCrossEntropyArgs& own, bool backward) {
    const auto [minimum, preferred] = runtime.linear_cross_entropy_workspace_bytes(own, backward);
    EXPECT_LE(minimum, preferred);
    return call_with(linear_.budget == Budget::kMinimum   ? minimum
                     : linear_.budget == Budget::kScarce  ? minimum + minimum / 2
                     : linear_.budget == Budget::kBetween ? minimum + (preferred - minimum) / 4
                                                          : preferred);
  }

  // Each term of a product has been rounded to the input's type at most twice. In fp16 it may also
  // have underflowed, at 2^-24 of a scale that puts the largest term near 2^14.
  void compare_gradient(const WantedGradient& gradient) const {
    const double per_term = kArithmeticError + 2 * rounding_error(test.dtype, 1);
    const Values& terms = gradient.exact.terms;
    const double underflow = test.dtype == DType::kFloat16 && !terms.empty()
                                 ? std::ldexp(std::ranges::max(terms), -28)
                                 : kUnderflow;
    const Values actual = gradient.values();
    Values expected = gradient.exact.values;
    for (std::size_t i = 0; i < gradient.start.size(); ++i) expected[i] += gradient.start[i];
    EXPECT_TRUE(all_close(actual, expected, [&](std::size_t i) {
      const double error = per_term * terms[i] + underflow + gradient.exact.droppable[i];
      // An fp32 gradient is rounded for each block of rows that adds to it.
      const double roundings = gradient.dtype() == DType::kFloat32 ? 8 : 1;
      return terms[i] == 0 ? 0
                           : error + roundings * rounding_error(gradient.dtype(),
                                                                std::abs(expected[i]) + error);
    })) << gradient.name;

    // With few rows or classes, a few roundings decide the norm.
    if (drops() || given.rows < 32 || given.classes < 32 || !gradient.start.empty() ||
        linear_.token_scaling)
      return;
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      error += std::pow(actual[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
    EXPECT_LE(std::sqrt(error), kNormError * std::sqrt(size)) << gradient.name;
  }

  // A class whose gradient is all zeros was dropped for every row.
  void check_filter_report() const {
    const Values report = filter_report_->values();
    EXPECT_TRUE(drops() || report == (Values{1, 0}));
    if (!drops() || test.sharded) return;  // With shards it is the last one's alone.
    EXPECT_LT(report[0], 1);
    double rows = 0;
    for (std::size_t slot = 0; slot < given.rows; ++slot) rows += is_ignored(slot) ? 0 : 1;
    const Values& masses = expected_.droppable_mass;
    EXPECT_LE(report[1] * rows, std::accumulate(masses.begin(), masses.end(), 0.0));
    const auto classifier = std::ranges::find(gradients_, std::string_view("grad_linear_weight"),
                                              &WantedGradient::name);
    if (classifier == gradients_.end() || linear_.exact_grad_linear_weight || linear_.accumulate ||
        test.dtype == DType::kFloat16)
      return;
    const Values actual = classifier->values();
    double dropped = 0;
    for (std::size_t j = 0; j < given.classes; ++j) {
      const auto row = std::span(actual).subspan(j * data_.features, data_.features);
      if (std::ranges::count(row, 0) == std::ssize(row)) dropped += masses[j];
    }
    EXPECT_GT(dropped, 0);
    EXPECT_GE(report[1] * rows, dropped);
  }

  const LinearCase& linear_;
  const Shape rows_;
  const Shape bias_shape_;
  reference::LinearCrossEntropyInput data_;
  reference::LinearCrossEntropyOutput expected_;
  LinearCrossEntropyArgs own_;
  std::list<GuardedTensor> tensors_;
  const GuardedTensor* filter_report_ = nullptr;
  std::vector<WantedGradient> gradients_;
};

}  // namespace

bool LinearCase::is_valid() const {
  const Shape rows = parse_shape(loss.rows);
  return loss.is_valid() && (is_index(loss.target) || !(token_scaling || accuracy)) &&
         (grad_entropy == Source::kAbsent || loss.entropy) &&
         (!grad_given || loss.given_classes != DType::kNone) &&
         !(loss.sharded && (mean_logit || log_sum_sq_probs)) &&
         (gradients != "b" || bias != DType::kNone) &&
         (shift == 0 || (!rows.empty() && rows.back() > shift));
}

void LinearCase::check(Runtime& runtime) const { Trial(*this).check(runtime); }

}  // namespace kiln::test
