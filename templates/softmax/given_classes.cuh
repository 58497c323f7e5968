// Gathers the logits of the classes that the caller lists for each row.
#pragma once

#include "templates/common/numeric.cuh"
#include "templates/softmax/row_target.cuh"

namespace kiln::device {

// Pads a row's list. Its log-probability is 0, and has no gradient.
inline constexpr i64 kNoClass = -1;

template <class Spec>
KILN_DEVICE i64 given_class(const CrossEntropyArguments& arguments, const RowIndex& row,
                            int place) {
  return row.in<const typename Spec::GivenClass>(arguments.given_classes)[place];
}

template <class Spec>
KILN_DEVICE void store_given(const CrossEntropyArguments& arguments, i64 row, int place,
                             float log_probability) {
  const i64 given = given_class<Spec>(arguments, {arguments.shape, static_cast<u32>(row)}, place);
  arguments.given_log_probs[row * arguments.given_count + place] =
      given == kNoClass ? 0 : log_probability;
}

// Returns read(column) for a class of this shard, 0 for another shard's or for padding, and NaN for
// one out of range. `reports` is true on the one thread that records that fault.
template <class Spec, class Read>
KILN_DEVICE float given_logit(const CrossEntropyArguments& arguments, const RowIndex& row,
                              int place, bool reports, Read read) {
  const i64 given = given_class<Spec>(arguments, row, place);
  if (is_in_shard(arguments, given)) return read(static_cast<int>(given) - arguments.class_start);
  if (given >= kNoClass && given < arguments.target_limit) return 0;
  if (reports) report_fault(arguments.fault, FaultKind::kClass, row, given);
  return not_a_number();
}

}  // namespace kiln::device
