// Generated from codegen/ops/sample/declaration.py by `tools/dev generate`.
// The arguments that are options of `kiln run`.
#pragma once

#include "kiln/sample.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {

struct SampleOptions {
  std::optional<std::int64_t> valid_classes = {};
  std::optional<float> softcap = {};
  std::optional<float> temperature = {};
  std::int64_t top_k = {};
  std::optional<float> top_p = {};
  std::optional<float> min_p = {};
  std::int64_t seed = {};
  std::int64_t seed_offset = {};
  bool batch_invariant = {};
  std::optional<std::int64_t> class_start = {};

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("valid_classes", self.valid_classes, "classes from this one on are padding");
    visit("softcap", self.softcap, "logits become softcap * tanh(logit / softcap)");
    visit("temperature", self.temperature, "divides the logits; 0 is greedy");
    visit("top_k", self.top_k, "keeps so many of the best classes");
    visit("top_p", self.top_p, "keeps the fewest of those whose share of the mass reaches this");
    visit("min_p", self.min_p, "keeps classes at least this likely, relative to the best");
    visit("seed", self.seed, "of the noise");
    visit("seed_offset", self.seed_offset, "likewise");
    visit("batch_invariant", self.batch_invariant,
          "log_prob is minus the batch-invariant loss, bit for bit");
    visit("class_start", self.class_start, "the columns are a shard of the classes, from this one");
  }

  // Afterwards `args` points into these options.
  template <class Args>
  void copy_to(Args& args) const {
    args.valid_classes = pointer_to(valid_classes);
    args.softcap = pointer_to(softcap);
    args.temperature.value = pointer_to(temperature);
    args.top_k = top_k;
    args.top_p.value = pointer_to(top_p);
    args.min_p.value = pointer_to(min_p);
    args.seed = seed;
    args.seed_offset = seed_offset;
    args.batch_invariant = batch_invariant;
    args.class_start = pointer_to(class_start);
  }
};

}  // namespace kiln::runtime
