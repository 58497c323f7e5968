// The state of one query's online softmax, and what follows from it once all its keys are in.
#pragma once

#include "templates/ops/jagged_attention/job.cuh"
#include "templates/ops/jagged_attention/row_stats.cuh"

namespace kiln::device {

// A reference score as the shift and the offset of row_stats.cuh. `unit` is to_log2().
template <class Spec>
struct Reference {
  // From here on, an offset's rounding error would show in the results.
  static constexpr float kHuge = kSame<typename Spec::Element, float> ? 0 : 256;

  KILN_DEVICE bool is_huge() const { return !(magnitude(score * unit) < kHuge); }
  KILN_DEVICE float shift() const { return is_huge() ? score : 0; }
  KILN_DEVICE float offset() const { return is_huge() ? 0 : score * unit; }

  float score;
  float unit;
};

template <class Spec>
class QueryTotal {
 public:
  // `sum` is that of the query's weights, relative to `reference`.
  KILN_DEVICE QueryTotal(const AttentionArguments& arguments, Query query, float reference,
                         float sum)
      : arguments_(arguments), query_(query) {
    const Reference<Spec> parts = {reference, to_log2<Spec>(arguments)};
    shift_ = sum == 0 ? 0 : parts.shift();
    offset_ = parts.offset() + fast_log2(sum);
    factor_ = sum == 0 ? 0 : arguments.weight_scale * fast_reciprocal(sum);
    lse_ = multiply_add(shift_, Spec::kRawScores ? arguments.to_log2 * kLn2 : 1, offset_ * kLn2);
    if (arguments.sinks != nullptr) add_sink(arguments.sinks[query.head], parts.unit);
  }

  // What turns the query's weighted sum of values into its output.
  KILN_DEVICE float factor() const { return factor_; }

  // A row with no weights gets an offset of +inf, so that the backward call finds them to be 0.
  KILN_DEVICE void write_statistics(const Rows rows) const {
    const int position = query_.position;
    if (position >= rows.span) return;
    const auto write = [&](const MatrixGrid& grid, int column, float value, float blank) {
      if (grid.data == nullptr) return;
      *address_in<float>(grid, {column, rows.start + position, 0, query_.head}) =
          position < rows.length ? value : blank + blank_value(rows.bad);
    };
    write(arguments_.lse, 0, lse_, 0);
    write(arguments_.statistics, 0, shift_, 0);
    write(arguments_.statistics, 1, offset_ == -infinity() ? infinity() : offset_, infinity());
  }

 private:
  // Adds its weight to the sum, whose log2 the offset is.
  KILN_DEVICE void add_sink(float sink, float unit) {
    const float exponent = sink_exponent(sink, shift_, unit);
    if (exponent == -infinity()) return;
    const float top = maximum(offset_, exponent);
    const float old_part = fast_exp2(offset_ - top);
    const float sum = old_part + fast_exp2(exponent - top);
    // Not from the offset, which would have to cancel a shift that is far below the sink.
    lse_ = multiply_add(fast_log2(sum), kLn2, exponent > offset_ ? sink : lse_);
    offset_ = top + fast_log2(sum);
    factor_ *= old_part * fast_reciprocal(sum);
  }

  const AttentionArguments& arguments_;
  Query query_;
  float shift_;
  float offset_;
  float factor_;
  float lse_;
};

}  // namespace kiln::device
