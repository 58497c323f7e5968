#include "tests/ops/cross_entropy/loss_case.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <sstream>
#include <utility>

namespace kiln::test {
namespace {

constexpr std::int64_t kGivenCount = 37;  // More than a warp.

const void* address_of(const DLTensor& tensor, std::int64_t element) {
  return static_cast<const char*>(tensor.data) + tensor.byte_offset +
         element * (tensor.dtype.bits / 8);
}

std::vector<double> as_doubles(const std::vector<std::int64_t>& integers) {
  return {integers.begin(), integers.end()};
}

std::vector<double> log_probs_of(const reference::CrossEntropyOutput& expected, std::size_t width,
                                 const std::vector<double>& classes, std::size_t per_row) {
  std::vector<double> log_probs(classes.size());
  for (std::size_t i = 0; i < classes.size(); ++i) {
    if (classes[i] >= 0)
      log_probs[i] = expected.log_probs[i / per_row * width + static_cast<std::size_t>(classes[i])];
  }
  return log_probs;
}

}  // namespace

Factors loss_option_factors() {
  const std::vector<std::string> either = {"false", "true"};
  return {{"dtype", {"fp16", "bf16", "fp32"}},
          {"target", {"int32", "int64", "int64", "fp16", "bf16", "fp32"}},
          {"weight", {"", "fp16", "bf16", "fp32"}},
          {"given_classes", {"", "int32", "int64"}},
          {"reduction", {"mean", "sum", "none"}},
          {"gradient", {"none", "fused", "fused_in_place", "backward", "backward_in_place"}},
          {"grad_output", {"", "host", "device", "per_row"}},
          {"temperature", {"", "host", "device", "per_row"}},
          {"divisor", {"", "host", "device"}},
          {"ignore_index", {"", "-1", "0"}},
          {"label_smoothing", {"", "0.1", "1"}},
          {"softcap", {"", "5"}},
          {"z_loss", {"", "0.01"}},
          {"padding", {"", "11"}},
          {"top_k", {"", "1", "20", "100"}},
          {"lse", either},
          {"entropy", either},
          {"argmax", either},
          {"rank", either},
          {"batch_invariant", either},
          {"own_workspace", either}};
}

void add_random_settings(const Factors& factors, std::mt19937& random,
                         codegen::Settings& settings) {
  for (const auto& [name, values] : factors) {
    const std::string& value = values[random() % values.size()];
    if (!value.empty() && random() % 2 == 0) settings[name] = value;
  }
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  std::istringstream extents(text == "scalar" ? "" : text);
  for (std::string extent; std::getline(extents, extent, 'x');) shape.push_back(std::stoll(extent));
  return shape;
}

Shape joined(Shape outer, const Shape& inner) {
  outer.insert(outer.end(), inner.begin(), inner.end());
  return outer;
}

std::int64_t product_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

LossTrial::LossTrial(const LossCase& test, Shape leading)
    : test(test), leading(std::move(leading)), random_(test.seed) {
  given.rows = product_of(this->leading);
  given.classes = test.classes;
  if (test.padding > 0 || test.sharded) args.valid_classes = test.classes;
  draw_target();
  draw_options();
}

Call LossTrial::call_with(std::size_t workspace_bytes) {
  Call call{.workspace_bytes = workspace_bytes, .status = input(DType::kInt64, {3}, {0, 0, 0})};
  if (test.own_workspace) {
    const DLTensor& workspace =
        output(DType::kFloat32, {static_cast<std::int64_t>((workspace_bytes + 3) / 4)}).view();
    call.workspace = static_cast<char*>(workspace.data) + workspace.byte_offset;
  }
  return call;
}

std::vector<LossTrial::Shard> LossTrial::shards() const {
  std::vector<Shard> all;
  std::int64_t first = 0;
  for (const std::int64_t end : {std::min<std::int64_t>(3, test.classes), 2 * test.classes / 5,
                                 test.classes + test.padding / 2, test.classes + test.padding}) {
    if (end > first) all.push_back({first, end - first});
    first = std::max(first, end);
  }
  return all;
}

TensorRef LossTrial::part_of(TensorRef tensor, std::size_t dim, Shard shard) {
  const DLTensor* whole = tensor.get();
  if (whole == nullptr) return {};
  Shape shape(whole->shape, whole->shape + whole->ndim);
  const Shape strides(whole->strides, whole->strides + whole->ndim);
  shape[dim] = shard.count;
  return views_.emplace_back(address_of(*whole, shard.first * strides[dim]), whole->device,
                             whole->dtype, shape, strides);
}

TensorRef LossTrial::slice_of(const GuardedTensor& tensor, std::int64_t index) {
  const DLTensor& whole = tensor.view();
  return views_.emplace_back(address_of(whole, index * whole.strides[0]), whole.device, whole.dtype,
                             Shape(whole.shape + 1, whole.shape + whole.ndim));
}

Shape LossTrial::summaries_shape(std::int64_t shards) const {
  return joined({shards}, with_last(KILN_SHARD_SUMMARY_WIDTH(
                              std::min(test.top_k, test.classes),
                              test.given_classes != DType::kNone ? kGivenCount : 0)));
}

void LossTrial::compare(const GuardedTensor* overwritten) const {
  for (const auto& [name, tensor, values] : wanted_) {
    EXPECT_TRUE(is_float(tensor->dtype()) ? matches(tensor->values(), values)
                                          : all_equal(tensor->values(), values))
        << name;
  }
  for (const GuardedTensor& tensor : inputs_)
    EXPECT_TRUE(&tensor == overwritten || tensor.untouched());
}

std::vector<double> LossTrial::padded(const std::vector<double>& rows, double filler) const {
  std::vector<double> result;
  for (auto row = rows.begin(); row != rows.end(); row += test.classes) {
    result.insert(result.end(), row, row + test.classes);
    result.insert(result.end(), test.padding, filler);
  }
  return result;
}

std::vector<double> LossTrial::draw_classes(std::size_t count) {
  return draw(DType::kInt64, count,
              std::uniform_int_distribution<int>(0, static_cast<int>(test.classes) - 1));
}

const GuardedTensor& LossTrial::input(DType dtype, const Shape& shape,
                                      const std::vector<double>& values, Layout layout) {
  return inputs_.emplace_back(dtype, shape, values, layout);
}

const GuardedTensor& LossTrial::output(DType dtype, const Shape& shape, Layout layout) {
  return outputs_.emplace_back(dtype, shape, layout);
}

TensorRef LossTrial::want(const char* name, DType dtype, const Shape& shape,
                          const std::vector<double>& values) {
  wanted_.push_back({name, &output(dtype, shape), values});
  return *wanted_.back().tensor;
}

Layout LossTrial::row_layout() const {
  return test.layout == Layout::kContiguous ? Layout::kContiguous : Layout::kEveryOther;
}

void LossTrial::draw_target() {
  args.ignore_index = test.ignore_index;
  given.ignore_index = test.ignore_index.value_or(-100);
  if (is_index(test.target)) {
    std::vector<double> targets = draw_classes(given.rows);
    // The ends of a row take another path than its middle.
    for (std::size_t row = 0; row < given.rows; ++row) {
      if (row % 5 == 1) targets[row] = static_cast<double>(given.ignore_index);
      if (row % 5 == 2) targets[row] = 0;
      if (row % 5 == 3) targets[row] = static_cast<double>(test.classes - 1);
    }
    given.target.assign(targets.begin(), targets.end());
  } else if (is_float(test.target)) {
    const double most = 2 / static_cast<double>(test.classes);
    given.probabilities =
        draw(test.target, given.rows * given.classes, std::uniform_real_distribution(0.0, most));
  }
  if (test.weight != DType::kNone) {
    given.weight = draw(test.weight, given.classes, std::uniform_real_distribution(0.25, 2.0));
    args.weight = input(test.weight, {test.classes}, given.weight, test.layout);
  }
}

Scalar LossTrial::draw_scalar(Source source, double lowest, double highest,
                              std::vector<double>& values) {
  if (source == Source::kAbsent) return {};
  const std::uniform_real_distribution range(lowest, highest);
  if (source == Source::kPerRow) {
    values = draw(DType::kFloat32, given.rows, range);
    return input(DType::kFloat32, leading, values, row_layout());
  }
  const std::vector<double> one = draw(DType::kFloat32, 1, range);
  values.assign(std::max<std::size_t>(given.rows, 1), one[0]);
  if (source == Source::kHost) return static_cast<float>(one[0]);
  return input(DType::kFloat32, {}, one);
}

void LossTrial::draw_options() {
  args.reduction = static_cast<Reduction>(test.reduction);
  given.mean = args.reduction == Reduction::kMean;
  args.label_smoothing = test.label_smoothing;
  given.label_smoothing = test.label_smoothing.value_or(0);
  args.z_loss = test.z_loss;
  given.z_loss = test.z_loss.value_or(0);
  given.softcap = args.softcap = test.softcap;
  args.batch_invariant = test.batch_invariant;
  args.temperature = draw_scalar(test.temperature, 0.5, 2, given.temperature);
  args.grad_output = draw_scalar(test.grad_output, -3, 3, given.grad_output);
  std::vector<double> divisor;
  args.divisor = draw_scalar(test.divisor, 1, 9, divisor);
  if (!divisor.empty()) given.divisor = divisor[0];
  if (test.given_classes != DType::kNone) draw_given_classes();
}

// Each row lists its target, has padding, and repeats a class both nearby and a warp apart.
void LossTrial::draw_given_classes() {
  const std::vector<double> classes = draw_classes(given.rows * kGivenCount);
  given.given_classes.assign(classes.begin(), classes.end());
  for (std::size_t row = 0; row < given.rows; ++row) {
    const auto list = std::span(given.given_classes).subspan(row * kGivenCount, kGivenCount);
    if (!given.target.empty() && !is_ignored(row)) list[1] = given.target[row];
    list[3] = list.back() = list[2];
    list[4 + row % 30] = -1;
  }
}

void LossTrial::bind_outputs(const reference::CrossEntropyOutput& expected) {
  constexpr DType kFloat = DType::kFloat32;
  if (test.target != DType::kNone) {
    args.loss = args.reduction == Reduction::kNone
                    ? want("loss", kFloat, leading, expected.row_loss)
                    : want("loss", kFloat, {}, {expected.loss});
  }
  if (test.lse) args.lse = want("lse", kFloat, leading, expected.lse);
  if (test.entropy) args.entropy = want("entropy", kFloat, leading, expected.entropy);
  if (test.argmax)
    args.argmax = want("argmax", DType::kInt64, leading, as_doubles(expected.argmax));
  if (test.rank) args.rank = want("rank", DType::kInt64, leading, as_doubles(expected.rank));
  if (const std::int64_t k = std::min(test.top_k, test.classes); k > 0) {
    std::vector<double> classes;
    for (std::size_t row = 0; row < given.rows; ++row) {
      for (const std::int64_t best : top_classes(given, row, k))
        classes.push_back(is_ignored(row) && !ranks_ignored_rows ? -1 : static_cast<double>(best));
    }
    args.top_classes = want("top_classes", DType::kInt64, with_last(k), classes);
    args.top_log_probs = want("top_log_probs", kFloat, with_last(k),
                              log_probs_of(expected, test.classes, classes, k));
  }
  if (test.given_classes != DType::kNone) {
    const std::vector<double> classes = as_doubles(given.given_classes);
    args.given_classes = input(test.given_classes, with_last(kGivenCount), classes, test.layout);
    args.given_log_probs = want("given_log_probs", kFloat, with_last(kGivenCount),
                                log_probs_of(expected, test.classes, classes, kGivenCount));
  }
}

bool LossCase::is_valid() const {
  const bool fused = gradient == Gradient::kFused || gradient == Gradient::kFusedInPlace;
  if (sharded && (fused || rank)) return false;
  if (target == DType::kNone) {
    return gradient == Gradient::kNone && weight == DType::kNone && !label_smoothing && !z_loss &&
           !rank && divisor == Source::kAbsent && grad_output == Source::kAbsent;
  }
  return (is_index(target) || (!rank && ignore_index.value_or(-1) < 0)) &&
         (divisor == Source::kAbsent || reduction == codegen::Reduction::kMean) &&
         (grad_output != Source::kPerRow || reduction == codegen::Reduction::kNone);
}

testing::AssertionResult matches(const std::vector<double>& actual,
                                 const std::vector<double>& expected) {
  return all_close(actual, expected, [&](std::size_t i) {
    return kArithmeticError / 2 * std::max(1.0, std::abs(expected[i]));
  });
}

}  // namespace kiln::test
