#include "codegen/ops/jagged_attention/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "codegen/ops/jagged_attention/modifiers.h"
#include "codegen/ops/jagged_attention/pass.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::codegen {
namespace {

using enum AttentionRole;
using Needs = Modifiers::Needs;

// With more columns between them, dK and dV do not fit in the registers together.
constexpr int kMaxSummedColumns = 256;

// One configuration for each pass, with fields such as "forward.step_rows".
struct AttentionConfig {
  PassConfig forward;
  PassConfig queries;
  PassConfig keys;
  PassConfig values;
  int workers = 0;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("workers", self.workers, "the most blocks in a pass's grid; 0 fills the device");
    for (const auto& part :
         {std::pair("forward", &self.forward), std::pair("queries", &self.queries),
          std::pair("keys", &self.keys), std::pair("values", &self.values)}) {
      PassConfig::fields(*part.second, [&](const char* name, auto& value, const char* help) {
        visit(fmt::format("{}.{}", part.first, name).c_str(), value, help);
      });
    }
  }
};

Modifiers modifiers_of(const AttentionProblem& problem) {
  // The weights are rounded to the inputs' type, which costs more than the approximations do.
  return {problem.score_mod, problem.mask_mod, parse_captures(problem.captures),
          /*approximates=*/problem.form.dtype != DType::kFloat32};
}

class Planner {
 public:
  Planner(const AttentionProblem& problem, const DeviceProfile& profile, const Settings& overrides)
      : problem_(problem),
        form_(problem.form),
        profile_(profile),
        overrides_(overrides),
        modifiers_(modifiers_of(problem)) {}

  Plan plan() && {
    const bool is_light = !form_.dropout_p && !modifiers_.read_for_each_score();
    const PassWork work = {form_.dtype, form_.head_size, form_.value_size, form_.aligned, is_light};
    if (form_.backward) {
      add_backward(work);
    } else {
      PassWork forward = work;
      forward.is_forward = true;
      add_pass(kForward, "forward", &AttentionConfig::forward, forward, Needs::kValue);
    }
    return std::move(plan_);
  }

 private:
  bool is_softmax() const { return form_.activation == Activation::kSoftmax; }

  void add_backward(PassWork work) {
    if (is_softmax()) add_deltas();
    add_pass(kQueries, "queries", &AttentionConfig::queries, work, Needs::kCaptureGradients);
    work.keys_resident = true;
    work.gives_dv = form_.head_size + form_.value_size <= kMaxSummedColumns;
    add_pass(kKeys, "keys", &AttentionConfig::keys, work, Needs::kDerivative);
    if (work.gives_dv) return;
    work.gives_dq_or_dk = false;
    work.gives_dv = true;
    add_pass(kValues, "values", &AttentionConfig::values, work, Needs::kValue);
  }

  void add_deltas() {
    KernelSpec kernel{.entry_point = "kiln_attention_deltas",
                      .header = "ops/jagged_attention/deltas.cuh",
                      .instance = "Deltas",
                      .threads = device::kDeltaThreads,
                      .argument_bytes = sizeof(device::DeltaArguments)};
    kernel.set_type("Element", form_.dtype);
    kernel.set_number("kValueSize", form_.value_size);
    kernel.set_flag("kAligned", form_.aligned);
    plan_.launches.push_back({.kernel = std::move(kernel),
                              .rows_per_group = device::kDeltaThreads / device::kLanesPerDelta,
                              .role = static_cast<int>(kDeltas)});
  }

  // The other choices follow from that of warpgroups, so the overrides are applied twice.
  AttentionConfig config_for(PassConfig AttentionConfig::* pass, const PassWork& work) const {
    AttentionConfig config;
    (config.*pass).warpgroups = can_use_warpgroups(work, profile_);
    const bool warpgroups = (with_settings(config, overrides_).*pass).warpgroups;
    config.*pass = PassConfig::heuristic(work, warpgroups, profile_);
    return with_settings(config, overrides_);
  }

  void add_pass(AttentionRole role, const std::string& name, PassConfig AttentionConfig::* pass,
                const PassWork& work, Needs needs) {
    KernelSpec kernel{.entry_point = "kiln_attention_" + name, .header = {}, .instance = {}};
    kernel.set_flag("kSoftmax", is_softmax());
    kernel.set_flag("kInLog2", is_softmax() && problem_.score_mod.empty());
    kernel.set_flag("kDropout", form_.dropout_p.passed);
    modifiers_.declare(kernel, needs);
    const AttentionConfig config = config_for(pass, work);
    Launch launch = pass_launch(std::move(kernel), work, config.*pass, profile_);
    launch.role = static_cast<int>(role);
    if (config.workers > 0) launch.tiles.max_workers = config.workers;
    plan_.launches.push_back(std::move(launch));
    for (Field field : describe(config.*pass)) {
      field.name.insert(0, name + ".");
      plan_.config.push_back(std::move(field));
    }
    std::ranges::copy((config.*pass).space(name + "."), std::back_inserter(plan_.space));
  }

  const AttentionProblem& problem_;
  const AttentionForm& form_;
  const DeviceProfile& profile_;
  const Settings& overrides_;
  Modifiers modifiers_;
  Plan plan_;
};

}  // namespace

AttentionForm AttentionForm::canonical() const {
  require(is_float(dtype), "dtype must be fp16, bf16 or fp32");
  require(
      head_size >= 1 && head_size <= kMaxHeadSize && value_size >= 0 && value_size <= kMaxHeadSize,
      "head_size and value_size must be from 1 to 256");
  AttentionForm form = *this;
  form.decode &= !backward;
  if (value_size == 0) form.value_size = head_size;
  for (int* size : {&form.head_size, &form.value_size}) {
    form.aligned &= *size * size_of(dtype) % device::kWidestAccess == 0;
    *size = round_up(*size, device::kLineBytes / size_of(dtype));
  }
  return form;
}

AttentionProblem AttentionProblem::canonical() const {
  std::vector<CaptureForm> forms = parse_captures(captures);
  std::ranges::sort(forms, {}, &CaptureForm::name);
  for (CaptureForm& capture : forms) capture.has_gradient &= form.backward;
  AttentionProblem problem = {form.canonical(), score_mod, mask_mod, text_of(forms)};
  KernelSpec unused;
  modifiers_of(problem).declare(unused, form.backward ? Needs::kCaptureGradients : Needs::kValue);
  // What remains needs no escapes in a manifest.
  for (std::string* text : {&problem.score_mod, &problem.mask_mod})
    std::ranges::replace_if(*text, [](char c) { return c < ' '; }, ' ');
  return problem;
}

AttentionProblem AttentionProblem::fallback() const {
  AttentionProblem problem = *this;
  problem.form.aligned = false;
  return problem;
}

Plan AttentionProblem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  return Planner(*this, profile, overrides).plan();
}

}  // namespace kiln::codegen
