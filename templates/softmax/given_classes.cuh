// Gathers the logits of the classes that the caller lists for each row.
#pragma once

#include "templates/common/numeric.cuh"
#include "templates/softmax/row_target.cuh"

namespace kiln::device {

// Returns read(column) for a class of this shard, 0 for another shard's, and NaN for one out of
// range. `reports` is true on the one thread that records that fault.
template <class Spec, class Read>
KILN_DEVICE float given_logit(const CrossEntropyArguments& arguments, const RowIndex& row,
                              int place, bool reports, Read read) {
  const i64 given = row.in<const typename Spec::GivenClass>(arguments.given_classes)[place];
  if (is_in_shard(arguments, given)) return read(static_cast<int>(given) - arguments.class_start);
  if (given >= 0 && given < arguments.target_limit) return 0;
  if (reports) report_fault(arguments.fault, FaultKind::kClass, row, given);
  return not_a_number();
}

}  // namespace kiln::device
