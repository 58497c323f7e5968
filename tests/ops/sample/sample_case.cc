#include "tests/ops/sample/sample_case.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace kiln::test {
namespace {

constexpr int kPenalties = 40;

// Of a log-probability, where logits are about 10 at most.
constexpr double kTolerance = 2e-5;

}  // namespace

Values mask_words(const std::vector<bool>& bits, int classes) {
  const int words = (classes + 31) / 32;
  std::vector<std::uint32_t> packed(bits.size() / classes * words);
  for (std::size_t i = 0; i < bits.size(); ++i)
    packed[i / classes * words + i % classes / 32] |= std::uint32_t{bits[i]} << i % classes % 32;
  Values values;
  for (const std::uint32_t word : packed) values.push_back(static_cast<std::int32_t>(word));
  return values;
}

SampleCall::SampleCall(const SampleCase& given) : SampleCase(given) {
  make_logits();
  args.softcap = softcap;
  for (double& z : logits_) z = softcap ? *softcap * std::tanh(z / *softcap) : z;
  if (penalties) add_penalties();
  if (allowed) add_mask();
  add_settings();
}

const GuardedTensor& SampleCall::tensor(DType type, const Shape& shape, const Values& values,
                                        Layout form) {
  return tensors_.emplace_back(type, shape, values, form);
}

const GuardedTensor& SampleCall::output(DType type, const Shape& shape) {
  return tensors_.emplace_back(type, shape);
}

Values SampleCall::random(int count, double deviation) {
  std::normal_distribution<double> normal(0, deviation);
  Values values(count);
  std::ranges::generate(values, [&] { return round_to(dtype, normal(generator_)); });
  return values;
}

const GuardedTensor& SampleCall::per_row(DType type, int width, const Values& distinct,
                                         Layout form) {
  Values all;
  while (std::ssize(all) < std::int64_t{rows} * width)
    all.insert(all.end(), distinct.begin(), distinct.end());
  return tensor(type, {rows, width}, all, form);
}

void SampleCall::make_logits() {
  if (features == 0) {
    logits_ = random(distinct_rows() * classes, 2);
    args.input = per_row(dtype, classes, logits_, layout);
    return;
  }
  const Values input = random(distinct_rows() * features, 1);
  const Values weight = random(classes * features, 2 / std::sqrt(features));
  const Values addends = bias ? random(classes, 1) : Values(classes);
  args.input = per_row(dtype, features, input, Layout::kPadded);
  args.linear_weight = tensor(dtype, {classes, features}, weight, Layout::kPadded);
  if (bias) args.linear_bias = tensor(dtype, {classes}, addends);
  for (auto row = input.begin(); row != input.end(); row += features) {
    for (int i = 0; i < classes; ++i)
      logits_.push_back(std::inner_product(row, row + features, &weight[i * features], addends[i]));
  }
}

// Some entries are padding, and some repeat a class.
void SampleCall::add_penalties() {
  const Values addends = random(distinct_rows() * kPenalties, 3);
  Values numbers;
  Values factors;
  std::set<int> penalised;
  for (int i = 0; i < std::ssize(addends); ++i) {
    const int number = i % 7 == 6 && i % kPenalties > 0 ? static_cast<int>(numbers.back())
                       : i % 9 == 8                     ? -1
                                                        : static_cast<int>(generator_() % classes);
    numbers.push_back(number);
    factors.push_back(1 + i % 4 * 0.25);
    const int place = i / kPenalties * classes + number;
    if (number < 0 || !penalised.insert(place).second) continue;
    double& z = logits_[place];
    z = (z > 0 ? z / factors[i] : z * factors[i]) + addends[i];
  }
  args.penalty_classes = per_row(DType::kInt32, kPenalties, numbers);
  args.penalty_factors = per_row(DType::kFloat32, kPenalties, factors);
  args.penalty_addends = per_row(DType::kFloat32, kPenalties, addends);
}

// Every third row allows only a handful.
void SampleCall::add_mask() {
  std::vector<bool> bits;
  for (int i = 0; i < std::ssize(logits_); ++i) {
    const int share = i / classes % 3 == 1 ? classes / 4 + 1 : 2;
    bits.push_back(generator_() % share == 0 || i % classes == classes / 2);
    if (!bits.back()) logits_[i] = -HUGE_VAL;
  }
  args.allowed =
      per_row(DType::kInt32, (classes + 31) / 32, mask_words(bits, classes), Layout::kGapped);
}

void SampleCall::add_settings() {
  std::array<Values, 5> settings;
  auto& [temperatures, top_ks, top_ps, min_ps, seeds] = settings;
  const auto any_of = [&](const Values& choices) { return choices[generator_() % choices.size()]; };
  for (int row = 0; row < rows; ++row) {
    seeds.push_back(row);
    if (row >= distinct_rows()) continue;
    temperatures.push_back(varies ? any_of({0, 0.5, 1, 1, 2.5}) : temperature);
    top_ks.push_back(varies ? any_of({-1, 0, 1, 7, 256, 257, 1e9}) : top_k);
    top_ps.push_back(varies ? any_of({0, 0.25, 0.875, 1, 1}) : top_p.value_or(1));
    min_ps.push_back(varies ? any_of({0, 0, 0.03125, 1}) : min_p.value_or(0));
    const auto first = logits_.begin() + row * classes;
    expected.push_back(reference::distribution_of(
        {first, first + classes},
        {temperatures[row], std::llround(top_ks[row]), top_ps[row], min_ps[row]}));
  }
  args.row_seed = tensor(DType::kInt64, {rows}, seeds);
  args.seed_offset = 11;
  if (varies) {
    args.temperature = tensor(DType::kFloat32, {rows}, temperatures, Layout::kEveryOther);
    args.row_top_k = tensor(DType::kInt32, {rows}, top_ks);
    args.top_p = tensor(DType::kFloat32, {rows}, top_ps);
    args.min_p = tensor(DType::kFloat32, {rows}, min_ps);
    return;
  }
  args.temperature = temperature;
  args.top_k = top_k;
  if (top_p) args.top_p = *top_p;
  if (min_p) args.min_p = *min_p;
}

void SampleCall::draw(Runtime& runtime, const LinearSampleArgs& args, const Call& call) {
  if (args.linear_weight.get() != nullptr) return linear_sample(runtime, args, call);
  const auto& [logits, weight, bias, valid, softcap, classes, factors, addends, allowed,
               temperature, k, row_k, top_p, min_p, seed, row_seed, offset, row_offset, invariant,
               start, token, log_prob, top_classes, top_log_probs, lse, score] = args;
  sample(runtime,
         {logits,    valid, softcap, classes,  factors,     addends,       allowed, temperature,
          k,         row_k, top_p,   min_p,    seed,        row_seed,      offset,  row_offset,
          invariant, start, token,   log_prob, top_classes, top_log_probs, lse,     score},
         call);
}

// The noise is the same, so these are the right tokens for the truncated call too.
Values SampleCall::tokens_within_kept_classes(Runtime& runtime) {
  std::vector<bool> kept;
  for (const reference::Distribution& row : expected) {
    for (const double chance : row.chances) kept.push_back(chance > 0);
  }
  LinearSampleArgs masked = args;
  masked.allowed = per_row(DType::kInt32, (classes + 31) / 32, mask_words(kept, classes));
  masked.top_k = 0;
  masked.row_top_k = {};
  masked.top_p = masked.min_p = {};
  const GuardedTensor token(DType::kInt64, {rows});
  masked.token = token;
  draw(runtime, masked);
  return token.values();
}

void SampleCall::check(Runtime& runtime, const Call& call) {
  const GuardedTensor token(DType::kInt64, {rows});
  const GuardedTensor log_prob(DType::kFloat32, {rows});
  const GuardedTensor lse(DType::kFloat32, {rows});
  const GuardedTensor top_classes(DType::kInt64, {rows, top_count});
  const GuardedTensor top_log_probs(DType::kFloat32, {rows, top_count});
  LinearSampleArgs all = args;
  all.token = token;
  all.log_prob = log_prob;
  all.lse = lse;
  if (top_count > 0) {
    all.top_classes = top_classes;
    all.top_log_probs = top_log_probs;
  }
  draw(runtime, all, call);
  runtime.check_faults(device_id());
  const Values tokens = token.values();
  ASSERT_TRUE(all_equal(tokens, tokens_within_kept_classes(runtime)));

  const Values listed = top_classes.values();
  std::array<Values, 4> exact;
  auto& [log_probs, lses, best_log_probs, listed_log_probs] = exact;
  for (int row = 0; row < rows; ++row) {
    const reference::Distribution& own = expected[row % distinct_rows()];
    ASSERT_GT(own.chances.at(std::lround(tokens[row])), 0) << "row " << row;
    log_probs.push_back(own.log_probs[std::lround(tokens[row])]);
    lses.push_back(own.lse);
    for (int i = 0; i < top_count; ++i) {
      const auto number = std::lround(listed[row * top_count + i]);
      best_log_probs.push_back(i < std::ssize(own.ranking) ? own.log_probs[own.ranking[i]]
                                                           : -HUGE_VAL);
      listed_log_probs.push_back(number == -1 ? -HUGE_VAL : own.log_probs.at(number));
      // Logits that are given exactly rank exactly, ties and all.
      if (features == 0 && !softcap && !penalties && number != -1) {
        ASSERT_EQ(number, own.ranking.at(i));
      }
    }
  }
  const auto tolerance = [](std::size_t /*index*/) { return kTolerance; };
  EXPECT_TRUE(all_close(log_prob.values(), log_probs, tolerance));
  EXPECT_TRUE(all_close(lse.values(), lses, tolerance));
  EXPECT_TRUE(all_close(top_log_probs.values(), best_log_probs, tolerance));
  EXPECT_TRUE(all_close(listed_log_probs, best_log_probs, tolerance));
}

}  // namespace kiln::test
