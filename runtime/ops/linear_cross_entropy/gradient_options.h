// The command's options for a linear layer's loss: its gradients and its workspace.
#pragma once

#include <optional>
#include <string>

#include "runtime/ops/linear_cross_entropy/shapes.h"
#include "runtime/registry/operator.h"
#include "runtime/registry/tensor_set.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {

struct GradientOptions {
  bool input = false;
  std::optional<DType> linear_weight;
  std::optional<DType> linear_bias;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("grad_input", self.input, "write this gradient; naming any leaves out those not named");
    visit("grad_linear_weight", self.linear_weight, "write this gradient, in this type");
    visit("grad_linear_bias", self.linear_bias, "write this gradient, in this type");
  }

  // With `wants_any` and none named, it binds them all.
  template <class Args>
  void bind(TensorSet& tensors, const LinearShapes& shapes, bool wants_any, Args& args) const {
    const bool all = wants_any && !input && !linear_weight && !linear_bias;
    const auto gradient = [&](const Tensor& of, std::optional<DType> named) -> const DLTensor* {
      const DType dtype = named.value_or(all ? of.dtype() : DType::kNone);
      if (dtype == DType::kNone) return nullptr;
      if (!of) reject("grad_{0} needs {0}", of.name());
      return tensors.output(std::string("grad_") + of.name(), dtype,
                            {of.shape().begin(), of.shape().end()});
    };
    args.grad_input =
        gradient(shapes.input, input ? std::optional(shapes.input.dtype()) : std::nullopt);
    args.grad_linear_weight = gradient(shapes.classifier, linear_weight);
    args.grad_linear_bias = gradient(Tensor("linear_bias", args.linear_bias, kFloats), linear_bias);
  }
};

// A call whose workspace is `given` bytes, or else the preferred size.
template <class Query, class Enqueue>
BoundCall within_workspace(std::optional<std::int64_t> given, const Query& query,
                           const Enqueue& enqueue) {
  if (given && *given < 1) reject("workspace_bytes is {}, but must be at least 1", *given);
  query(nullptr);  // It checks the arguments.
  const auto bytes = [given, query](const Runtime& runtime) {
    return given ? static_cast<std::size_t>(*given) : query(&runtime).preferred;
  };
  return {[given, enqueue](Runtime& runtime, kiln_call call) {
            if (call.workspace == nullptr) call.workspace_bytes = given.value_or(0);
            enqueue(runtime, call);
          },
          bytes};
}

}  // namespace kiln::runtime
