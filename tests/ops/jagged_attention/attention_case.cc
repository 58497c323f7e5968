#include "tests/ops/jagged_attention/attention_case.h"

#include <algorithm>
#include <cmath>

namespace kiln::test {
namespace {

constexpr float kOutputScale = 0.75F;

Values prefixes(std::int64_t count) {
  Values all;
  for (std::int64_t b = 0; b < count; ++b) all.push_back(static_cast<double>(prefix_of(b)));
  return all;
}

DLTensor squeezed(DLTensor view) {
  --view.ndim;
  return view;
}

DLTensor first_row(DLTensor view) {
  --view.ndim;
  ++view.shape;
  if (view.strides != nullptr) ++view.strides;
  return view;
}

template <class Function>
double slope_of(Function function, double x) {
  constexpr double kStep = 1e-5;
  return std::isinf(function(x)) ? 0 : (function(x + kStep) - function(x - kStep)) / (2 * kStep);
}

}  // namespace

AttentionCall::AttentionCall(const AttentionCase& given, const Structure& queries,
                             const Structure& keys)
    : AttentionCase(given),
      queries_(queries),
      keys_(keys, DType::kInt32),
      prefix_(DType::kInt32, {queries.count()}, prefixes(queries.count())),
      lse_view_(squeezed(lse.view())),
      grad_lse_view_(squeezed(grad_lse_.view())),
      sinks_view_(first_row(sinks_.view())),
      grad_sinks_view_(first_row(grad_sinks.view())) {}

Mirror::Form AttentionCall::of_queries(std::int64_t width, std::optional<DType> type) const {
  return {type.value_or(dtype), {queries_.rows, heads(), width}, layout, heads()};
}

Mirror::Form AttentionCall::of_keys(std::int64_t width) const {
  return {dtype, {keys_.rows, kv_heads, width}, layout, kv_heads};
}

std::int64_t AttentionCall::longest() const {
  return keys_.lengths.empty() ? 0 : std::ranges::max(keys_.lengths);
}

jagged::AttentionArgs AttentionCall::arguments() const {
  jagged::AttentionArgs args = {
      .query = queries_.over(query_),
      .key = keys_.over(key_),
      .value = keys_.over(value_),
      .scale = scale,
      .is_causal = is_causal,
      .align_bottom_right = align_bottom_right,
      .window_left = window_left,
      .window_right = window_right,
      .activation = silu ? jagged::Activation::kSilu : jagged::Activation::kSoftmax,
      .output_scale = kOutputScale,
      .dropout_p = dropout_p,
      .seed = 5,
      .score_mod = mods_.score_mod,
      .mask_mod = mods_.mask_mod,
      .grad_output = queries_.over(grad_output_),
      .out = queries_.over(out),
      .grad_query = queries_.over(grad_query),
      .grad_key = keys_.over(grad_key),
      .grad_value = keys_.over(grad_value),
      .nondeterministic = nondeterministic};
  if (sinks) {
    args.sinks = sinks_view_;
    args.grad_sinks = grad_sinks_view_;
  }
  if (!silu) {
    args.lse = queries_.over(lse_view_);
    args.grad_lse = queries_.over(grad_lse_view_);
    args.statistics = queries_.over(statistics);
  }
  const std::string text = std::string(args.score_mod != nullptr ? args.score_mod : "") +
                           (args.mask_mod != nullptr ? args.mask_mod : "");
  const auto names = [&](const char* name) { return text.find(name) != std::string::npos; };
  if (names("prefix")) args.captures.emplace_back("prefix", prefix_.view());
  if (names("cap")) args.captures.emplace_back("cap", kCap);
  if (names("table")) {
    args.captures.emplace_back("table", table_.view());
    args.grad_captures.emplace_back("table", grad_table.view());
  }
  return args;
}

// With equal scores and one-hot values, an output is other than 0 where its weight is kept.
std::vector<bool> AttentionCall::find_kept(Runtime& runtime) const {
  std::vector<bool> kept(queries_.rows * heads() * longest());
  const auto filled = [&](const Mirror::Form& form, const Values& values) {
    return GuardedTensor(dtype, form.shape, values, layout);
  };
  const GuardedTensor query =
      filled(of_queries(head_size), Values(queries_.rows * heads() * head_size, 0.25));
  const GuardedTensor key =
      filled(of_keys(head_size), Values(keys_.rows * kv_heads * head_size, 0.25));
  for (std::int64_t first = 0; first < longest(); first += values()) {
    Values one_hot(keys_.rows * kv_heads * values());
    for (std::int64_t b = 0; b < keys_.count(); ++b) {
      for (std::int64_t j = 0; j < std::min<std::int64_t>(values(), keys_.lengths[b] - first);
           ++j) {
        for (int head = 0; head < kv_heads; ++head)
          one_hot[((keys_.offsets[b] + first + j) * kv_heads + head) * values() + j] = 1;
      }
    }
    const GuardedTensor value = filled(of_keys(values()), one_hot);
    jagged::AttentionArgs args = arguments();
    args.query = queries_.over(query.view());
    args.key = keys_.over(key.view());
    args.value = keys_.over(value.view());
    const Mirror weights("weights", of_queries(values()));
    args.out = queries_.over(weights);
    args.lse = args.statistics = {};
    jagged::attention(runtime, args);
    const Values found = weights.actual();
    for (std::int64_t i = 0; i < std::ssize(found); ++i) {
      if (found[i] != 0) kept.at(i / values() * longest() + first + i % values()) = true;
    }
  }
  return kept;
}

bool AttentionCall::is_in_band(const Site& site) const {
  const std::int64_t ahead =
      site.kv_idx - site.q_idx - (align_bottom_right ? site.kv_len - site.q_len : 0);
  return (!is_causal || ahead <= 0) && (!window_left || -ahead <= *window_left) &&
         (!window_right || ahead <= *window_right);
}

void AttentionCall::expect(std::int64_t batch, std::int64_t head, const std::vector<bool>& kept) {
  const Part queries = Part::of(queries_, batch, head);
  const Part keys = Part::of(keys_, batch, head / group);
  const reference::Matrix table = table_.get({head, 1});
  const auto site_at = [&](std::int64_t i, std::int64_t j) {
    return Site{batch, head, i, j, queries.rows, keys.rows};
  };
  reference::Matrix by_element(queries.rows, keys.rows);
  const auto modify = [&](std::int64_t i, std::int64_t j, double score) -> reference::Score {
    const Site site = site_at(i, j);
    if (!is_in_band(site) || !mods_.shows(site)) return {-HUGE_VAL};
    const double element = table(0, mods_.column(site)).value;
    by_element(i, j) = slope_of([&](double x) { return mods_.score(site, score, x); }, element);
    const bool is_kept = !dropout_p || kept[((queries.first + i) * heads() + head) * longest() + j];
    return {mods_.score(site, score, element),
            slope_of([&](double x) { return mods_.score(site, x, element); }, score),
            is_kept ? 1 / (1.0 - dropout_p.value_or(0)) : 0};
  };
  const reference::Attended exact = reference::attend(
      {query_.get(queries), key_.get(keys), value_.get(keys), grad_output_.get(queries),
       grad_lse_.get(queries), scale ? *scale : 1 / std::sqrt(head_size), kOutputScale, !silu,
       modify, sinks ? sinks_.get({0, 1})(0, head).value : -HUGE_VAL});
  out.add(queries, exact.out);
  lse.add(queries, exact.lse);
  grad_query.add(queries, exact.grad_query);
  grad_key.add(keys, exact.grad_key);
  grad_value.add(keys, exact.grad_value);
  grad_sinks.at(head) += exact.grad_sink;
  for (std::int64_t i = 0; i < queries.rows; ++i) {
    for (std::int64_t j = 0; j < keys.rows; ++j)
      grad_table.at(head * kTableWidth + mods_.column(site_at(i, j))) +=
          exact.grad_scores(i, j) * by_element(i, j);
  }
}

void AttentionCall::check(Runtime& runtime, const Call& options) {
  const std::vector<bool> kept = dropout_p ? find_kept(runtime) : std::vector<bool>();
  const jagged::AttentionArgs args = arguments();
  if (page_size == 0) {
    jagged::attention(runtime, args, options);
  } else {
    const Pages paged = pages();
    jagged::attention(runtime, paged.in_place_of_keys(args), options);
  }
  jagged::attention_backward(runtime, args, options);
  runtime.check_faults(device_id());
  for (std::int64_t b = 0; b < queries_.count(); ++b) {
    for (int head = 0; head < heads(); ++head) expect(b, head, kept);
  }
  // Weights are rounded to the inputs' type, and so is the output that the backward call reads. The
  // GPU's tanh, which those types use, is good to 2^-11.
  const double approximation = mods == "softcap" && dtype != DType::kFloat32 ? kCap * 0x1p-11 : 0;
  const double share = rounding_error(dtype, 1) + approximation + 4e-6;
  out.check(share);
  if (!silu) lse.check(approximation + 1e-6);
  for (const Mirror* gradient : {&grad_query, &grad_key, &grad_value}) gradient->check(2 * share);
  if (!args.grad_captures.empty()) grad_table.check(2 * share);
  if (sinks) grad_sinks.check(2 * share);
}

}  // namespace kiln::test
