// The log-probabilities of classes that the caller lists for each row.
//
// Their logits wait in the output until the row's softmax is known, so that there can be any
// number of them and the row can be overwritten meanwhile. Each thread returns to its own entries.
#pragma once

#include "templates/common/numeric.cuh"
#include "templates/common/operands.cuh"
#include "templates/rowwise/cross_entropy/arguments.h"

namespace kiln::device {

template <class Spec, class Team>
struct GivenClasses {
  KILN_DEVICE static void gather(const CrossEntropyArguments& arguments, const RowIndex& row,
                                 const typename Spec::Logit* logits, int classes) {
    const auto* given = row.in<const typename Spec::GivenClass>(arguments.given_classes);
    for_each(arguments, row, [&](int i, float& entry) {
      const i64 column = given[i];
      const bool in_range = column >= 0 && column < classes;
      if (!in_range) report_fault(arguments.fault, FaultKind::kClass, row, column);
      entry = in_range ? to_float(logits[column]) : not_a_number();
    });
  }

  template <class LogProbability>
  KILN_DEVICE static void normalise(const CrossEntropyArguments& arguments, const RowIndex& row,
                                    LogProbability log_probability) {
    for_each(arguments, row, [&](int, float& entry) { entry = log_probability(entry); });
  }

 private:
  template <class Visit>
  KILN_DEVICE static void for_each(const CrossEntropyArguments& arguments, const RowIndex& row,
                                   Visit visit) {
    float* entries = arguments.given_log_probs + row.number() * arguments.given_count;
#pragma unroll 1
    for (int i = Team::member(); i < arguments.given_count; i += Team::kSize) visit(i, entries[i]);
  }
};

}  // namespace kiln::device
