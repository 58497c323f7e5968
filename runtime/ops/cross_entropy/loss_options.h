// The options, inputs and outputs that both losses have, under the same names.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/ops/cross_entropy/problem.h"
#include "kiln/losses.h"
#include "runtime/ops/cross_entropy/loss_call.h"
#include "runtime/ops/cross_entropy/options.h"
#include "runtime/registry/operator.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {

struct LossOptions : CrossEntropyOptions {
  bool grad = false;
  bool statistics = false;
  bool backward = false;
  bool entropy = false;
  bool argmax = false;
  bool rank = false;
  std::optional<int> top_k;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    CrossEntropyOptions::fields(self, visit);
    visit("grad", self.grad, "write the gradients too");
    visit("statistics", self.statistics, "write statistics too, for --backward");
    visit("backward", self.backward, "write the gradients alone, from the input's statistics");
    visit("entropy", self.entropy, "write entropy too");
    visit("argmax", self.argmax, "write argmax too");
    visit("rank", self.rank, "write the target's rank too");
    visit("top_k", self.top_k, "write top_classes and top_log_probs for this many classes");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void bind_inputs(const TensorSet& tensors, Args& args) const {
    args.target = tensors.input("target");
    args.weight = tensors.input("weight");
    args.given_classes = tensors.input("given_classes");
    args.temperature.tensor = tensors.input("temperature");
    args.divisor.tensor = tensors.input("divisor");
    args.grad_output.tensor = tensors.input("grad_output");
    copy_to(args);
    if (backward) args.statistics = tensors.input("statistics");
  }

  // All but the gradients. `leading` is the shape of the logits without their classes.
  template <class Args>
  void bind_outputs(TensorSet& tensors, Shape leading, int statistics_width, Args& args) const {
    if (backward) return;
    // Otherwise a file that calls its target something else would give a result with no loss.
    if (args.target == nullptr && args.given_classes == nullptr &&
        !(statistics || entropy || argmax || top_k)) {
      reject("there is no tensor named target, and no output is asked for that needs none");
    }
    const auto per_row = [&](const char* name, DType dtype,
                             std::optional<std::int64_t> width = {}) {
      std::vector<std::int64_t> shape(leading.begin(), leading.end());
      if (width) shape.push_back(*width);
      return tensors.output(name, dtype, shape);
    };
    if (args.target != nullptr) args.loss = like_the_loss("loss", tensors, leading);
    args.lse = per_row("lse", DType::kFloat32);
    if (statistics) args.statistics = per_row("statistics", DType::kFloat32, statistics_width);
    if (entropy) args.entropy = per_row("entropy", DType::kFloat32);
    if (argmax) args.argmax = per_row("argmax", DType::kInt64);
    if (rank) args.rank = per_row("rank", DType::kInt64);
    if (top_k) {
      args.top_classes = per_row("top_classes", DType::kInt64, checked_top_k());
      args.top_log_probs = per_row("top_log_probs", DType::kFloat32, top_k);
    }
    if (const Tensor given("given_classes", args.given_classes, kIndices); given) {
      args.given_log_probs =
          per_row("given_log_probs", DType::kFloat32, given.require_rows(leading));
    }
  }

  const DLTensor* like_the_loss(const char* name, TensorSet& tensors, Shape leading) const;
  int checked_top_k() const;
};

inline constexpr std::int64_t kExampleGivenClasses = 4;

// The exact row count in a problem's fields, or a typical one.
std::int64_t example_rows(const codegen::Settings& problem);

// Adds what `problem` takes beside its logits to `example`, whose inputs of no type it drops.
void complete_example(const codegen::CrossEntropyProblem& problem, std::int64_t rows,
                      Example& example);

}  // namespace kiln::runtime
