#include "runtime/ops/sample/draw_call.h"

#include <algorithm>

#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

constexpr DTypes kFloat32 = {DType::kFloat32};
constexpr DTypes kInt64 = {DType::kInt64};
constexpr int kMaxClasses = codegen::SampleProblem::kMaxClasses;

const FloatRange* range_of(const kiln_scalar& temperature) {
  static constexpr FloatRange kWarm = {kPositive.lowest, kPositive.highest,
                                       "0, or finite and at least 2^-126"};
  return temperature.value != nullptr && *temperature.value == 0 ? nullptr : &kWarm;
}

}  // namespace

DrawCall::DrawCall(const kiln_sample_args& args, std::int64_t rows, std::int64_t columns,
                   DType dtype)
    : rows_(rows),
      penalty_classes_("penalty_classes", args.penalty_classes, kIndices),
      penalty_factors_("penalty_factors", args.penalty_factors, kFloat32),
      penalty_addends_("penalty_addends", args.penalty_addends, kFloat32),
      allowed_("allowed", args.allowed, {DType::kInt32}),
      temperature_("temperature", args.temperature, range_of(args.temperature), 1),
      top_p_("top_p", args.top_p, &kFraction, 1),
      min_p_("min_p", args.min_p, &kFraction, 0),
      top_k_("row_top_k", args.row_top_k, kIndices),
      seed_("row_seed", args.row_seed, kIndices),
      seed_offset_("row_seed_offset", args.row_seed_offset, kIndices),
      token_("token", args.token, kInt64),
      log_prob_("log_prob", args.log_prob, kFloat32),
      top_classes_("top_classes", args.top_classes, kInt64),
      top_log_probs_("top_log_probs", args.top_log_probs, kFloat32),
      lse_("lse", args.lse, kFloat32),
      score_("score", args.score, kFloat32) {
  arguments.rows = static_cast<int>(rows);
  arguments.softcap = checked("softcap", args.softcap, kPositive);
  bind_classes(args, columns);
  bind_penalties();
  bind_settings(args);
  bind_outputs();
  // The kernels follow from which options are passed. A shard has only one kind to follow.
  const auto counts = [&](const ScalarArgument& option, float neutral) {
    return arguments.is_shard ? option.tensor() || option.value() != neutral : option.passed();
  };
  const bool truncates = args.top_k > 0 || top_k_ || counts(top_p_, 1) || counts(min_p_, 0);
  const bool takes_loss = args.batch_invariant && log_prob_;
  if (arguments.is_shard && (truncates || takes_loss)) {
    reject(
        "top_k, top_p, min_p and a batch_invariant log_prob need all the classes, and so cannot be "
        "used with class_start");
  }
  if (takes_loss) arguments.log_prob = nullptr;
  problem = codegen::SampleProblem{.classes = static_cast<int>(columns),
                                   .dtype = dtype,
                                   .rows = codegen::RowBucket(rows),
                                   .softcap = {args.softcap != nullptr},
                                   .penalties = static_cast<bool>(penalty_classes_),
                                   .allowed = static_cast<bool>(allowed_),
                                   .selects = truncates || top_classes_,
                                   .log_prob = log_prob_ || lse_,
                                   .batch_invariant = takes_loss,
                                   .valid_classes = {args.valid_classes != nullptr}}
                .canonical();
}

void DrawCall::check_memory(Operands& operands) const {
  operands.read(penalty_classes_, penalty_factors_, penalty_addends_, allowed_,
                temperature_.tensor(), top_p_.tensor(), min_p_.tensor(), top_k_, seed_,
                seed_offset_);
  operands.write_contiguous(token_, log_prob_, top_classes_, top_log_probs_, lse_, score_);
}

void DrawCall::bind_classes(const kiln_sample_args& args, std::int64_t columns) {
  const std::int64_t start = args.class_start != nullptr ? *args.class_start : 0;
  if (start < 0 || start > kMaxClasses - columns)
    reject("class_start is {}, but the shard must lie within the first 2^30 classes", start);
  arguments.is_shard = args.class_start != nullptr;
  const std::int64_t valid = args.valid_classes != nullptr ? *args.valid_classes : start + columns;
  if (valid < 1 || (!arguments.is_shard && valid > columns))
    reject("valid_classes is {}, but must be from 1 to the number of classes", valid);
  arguments.class_start = static_cast<int>(start);
  arguments.classes = static_cast<int>(std::clamp<std::int64_t>(valid - start, 0, columns));
  arguments.penalty_limit = arguments.is_shard ? kMaxClasses : columns;
  if (!allowed_) return;
  if (start % 32 != 0)
    reject("class_start is {}, but with allowed must be a multiple of 32", start);
  const std::int64_t least = codegen::ceil_div(std::min(valid, start + columns), 32);
  const std::int64_t words = allowed_.require_rows({&rows_, 1});
  if (words < least) allowed_.reject_shape(fmt::format("have at least {} words in a row", least));
  // That would be an element for each class, of which only every 32nd could then be drawn.
  if (!arguments.is_shard && words > 1 && words >= valid)
    allowed_.reject_shape(fmt::format("be packed, with a bit for each class in {} words", least));
  allowed_.require_contiguous_rows();
  arguments.allowed = {allowed_.data(), allowed_.stride(0), 0, 0};
}

void DrawCall::bind_penalties() {
  if (static_cast<bool>(penalty_classes_) != (penalty_factors_ || penalty_addends_))
    reject("penalty_classes must be given together with penalty_factors or penalty_addends");
  if (!penalty_classes_) return;
  const std::int64_t count = penalty_classes_.require_rows({&rows_, 1});
  if (count > kMaxClasses) penalty_classes_.reject_shape("have at most 2^30 entries in a row");
  for (const Tensor* each : {&penalty_classes_, &penalty_factors_, &penalty_addends_}) {
    if (!*each) continue;
    each->require_shape(penalty_classes_.shape());
    each->require_contiguous();
  }
  arguments.penalties = {{penalty_classes_.data(), penalty_classes_.dtype() == DType::kInt64},
                         penalty_factors_.data<const float>(),
                         penalty_addends_.data<const float>(),
                         static_cast<int>(count)};
}

template <class T>
device::Setting<T> DrawCall::setting(const Tensor& tensor, T value) const {
  const bool is_shared = !tensor || tensor.elements() == 1;
  if (!is_shared && (tensor.rank() != 1 || tensor.width() != rows_))
    tensor.reject_shape(fmt::format("have one element, or shape [{}]", rows_));
  return {tensor.data(), is_shared ? 0 : tensor.stride(0), tensor.dtype() == DType::kInt64, value};
}

device::Setting<device::i64> DrawCall::integers(const char* name, const Tensor& tensor,
                                                std::int64_t value) const {
  if (tensor && value != 0) reject("{} is {}, but must be 0 with {}", name, value, tensor.name());
  return setting<device::i64>(tensor, value);
}

void DrawCall::bind_settings(const kiln_sample_args& args) {
  arguments.temperature = setting(temperature_.tensor(), temperature_.value());
  arguments.top_p = setting(top_p_.tensor(), top_p_.value());
  arguments.min_p = setting(min_p_.tensor(), min_p_.value());
  arguments.top_k = integers("top_k", top_k_, args.top_k);
  arguments.seed = integers("seed", seed_, args.seed);
  arguments.seed_offset = integers("seed_offset", seed_offset_, args.seed_offset);
}

void DrawCall::bind_outputs() {
  if (!token_) reject("token must be given");
  for (const Tensor* each : {&token_, &log_prob_, &lse_, &score_}) {
    if (*each) each->require_shape({}, rows_);
  }
  if (static_cast<bool>(top_classes_) != static_cast<bool>(top_log_probs_))
    reject("top_classes and top_log_probs must be given together");
  if (top_classes_) {
    const std::int64_t count = top_classes_.require_rows({&rows_, 1});
    if (count < 1 || count > device::kMaxTopK)
      top_classes_.reject_shape("have from 1 to 256 classes in a row");
    top_log_probs_.require_shape(top_classes_.shape());
    arguments.top_count = static_cast<int>(count);
  }
  arguments.token = token_.data<device::i64>();
  arguments.log_prob = log_prob_.data<float>();
  arguments.lse = lse_.data<float>();
  arguments.score = score_.data<float>();
  arguments.top_classes = top_classes_.data<device::i64>();
  arguments.top_log_probs = top_log_probs_.data<float>();
}

}  // namespace kiln::runtime
