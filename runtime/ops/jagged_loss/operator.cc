#include <string>
#include <vector>

#include "runtime/ops/cross_entropy/entry.h"
#include "runtime/ops/jagged_loss/entry.h"
#include "runtime/ops/jagged_loss/loss_line.h"
#include "runtime/ops/linear_cross_entropy/entry.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;

// For manifests alone. Its example is the dense loss's.
template <class Dense>
class JaggedLossOperator : public OperatorWith<JaggedLossLine<Dense>, NoOptions> {
 public:
  explicit JaggedLossOperator(const Operator& dense) : dense_(dense) {}

  std::string_view summary() const override { return ""; }
  std::vector<std::string> input_names() const override { return dense_.input_names(); }
  Example example(const Settings& fields) const override { return dense_.example(fields); }
  std::vector<Benchmark> benchmarks() const override { return {}; }

  BoundCall bind(TensorSet& tensors, const Settings& options) const override {
    return dense_.bind(tensors, options);
  }

 private:
  const Operator& dense_;
};

}  // namespace

std::vector<const Operator*> jagged_loss_operators() {
  static const JaggedLossOperator<codegen::CrossEntropyProblem> plain(
      *cross_entropy_operators()[0]);
  static const JaggedLossOperator<codegen::LinearCrossEntropyProblem> linear(
      *linear_cross_entropy_operators()[0]);
  return {&plain, &linear};
}

}  // namespace kiln::runtime
