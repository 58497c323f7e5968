// Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`.
#include "runtime/ops/cross_entropy/entry.h"
#include "runtime/ops/jagged_attention/entry.h"
#include "runtime/ops/jagged_evaluate/entry.h"
#include "runtime/ops/jagged_loss/entry.h"
#include "runtime/ops/jagged_matmul/entry.h"
#include "runtime/ops/jagged_offsets/entry.h"
#include "runtime/ops/linear_cross_entropy/entry.h"
#include "runtime/ops/linear_divergence/entry.h"
#include "runtime/ops/normalize/entry.h"
#include "runtime/ops/registry.h"
#include "runtime/ops/sample/entry.h"
#include "runtime/ops/scale/entry.h"

namespace kiln::runtime {

std::span<const Operator* const> all_operators() {
  static const std::vector operators = [] {
    std::vector<const Operator*> all;
    for (const auto& some :
         {cross_entropy_operators(), linear_cross_entropy_operators(),
          linear_divergence_operators(), normalize_operators(), sample_operators(),
          scale_operators(), jagged_evaluate_operators(), jagged_offsets_operators(),
          jagged_matmul_operators(), jagged_attention_operators(), jagged_loss_operators()})
      all.insert(all.end(), some.begin(), some.end());
    return all;
  }();
  return operators;
}

}  // namespace kiln::runtime
