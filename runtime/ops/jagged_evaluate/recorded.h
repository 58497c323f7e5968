// The calls of kiln/jagged.h as manifests record them.
#pragma once

#include <string_view>
#include <vector>

#include "kiln/jagged.h"
#include "runtime/segments/recorded_call.h"

namespace kiln::runtime {

// Of arguments that have passed their checks.
ManifestEntry entry_for(const kiln_jagged_validate_args& args, bool backward);
ManifestEntry entry_for(const kiln_jagged_copy_args& args, bool backward);
ManifestEntry entry_for(const kiln_jagged_evaluate_args& args, bool backward);
ManifestEntry entry_for(const kiln_jagged_reduce_args& args, bool backward);
ManifestEntry entry_for(const kiln_jagged_normalize_args& args, bool backward);

const std::vector<RecordedOperator>& recorded_operators();

// The call that a line with this "op" and these fields records.
codegen::AnyProblem recorded_call(std::string_view op, const codegen::Settings& fields);

}  // namespace kiln::runtime
