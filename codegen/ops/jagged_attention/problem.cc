#include "codegen/ops/jagged_attention/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "codegen/ops/jagged_attention/decode.h"
#include "codegen/ops/jagged_attention/modifiers.h"
#include "codegen/ops/jagged_attention/pass.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::codegen {
namespace {

using enum AttentionRole;
using Needs = Modifiers::Needs;

// One configuration for each pass, with fields such as "forward.step_rows".
struct AttentionConfig {
  PassConfig forward;
  PassConfig queries;
  PassConfig keys;
  PassConfig values;
  PassConfig fused;
  DecodeConfig decode;
  int workers = 0;
  int fuses_from = kFusesFrom;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("workers", self.workers, "the most blocks in a pass's grid; 0 fills the device");
    visit("fuses_from", self.fuses_from, "the mean keys of a query from which dQ is fused");
    const auto visit_in = [&](const char* pass) {
      return [&visit, pass](const char* name, auto& value, const char* help) {
        visit(fmt::format("{}.{}", pass, name).c_str(), value, help);
      };
    };
    DecodeConfig::fields(self.decode, visit_in("decode"));
    for (const auto& part : {std::pair("forward", &self.forward),
                             std::pair("queries", &self.queries), std::pair("keys", &self.keys),
                             std::pair("values", &self.values), std::pair("fused", &self.fused)}) {
      PassConfig::fields(*part.second, visit_in(part.first));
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
      forward.paged = form_.paged;
      add_pass(kForward, "forward", &AttentionConfig::forward, forward, Needs::kValue);
      if (form_.cached) add_decode();
    }
    return std::move(plan_);
  }

 private:
  bool is_softmax() const { return form_.activation == Activation::kSoftmax; }

  bool has_raw_scores() const { return is_softmax() && problem_.score_mod.empty(); }

  KernelSpec kernel_with_scores(const std::string& name, Needs needs) const {
    KernelSpec kernel{.entry_point = "kiln_attention_" + name, .header = {}, .instance = {}};
    kernel.set_flag("kSoftmax", is_softmax());
    kernel.set_flag("kRawScores", has_raw_scores());
    kernel.set_flag("kDropout", form_.dropout_p.passed);
    kernel.set_flag("kPaged", form_.paged);
    modifiers_.declare(kernel, needs);
    return kernel;
  }

  void describe_pass(const std::string& name, std::vector<Field> fields, const TuningSpace& space) {
    for (Field& field : fields) {
      field.name.insert(0, name + ".");
      plan_.config.push_back(std::move(field));
    }
    std::ranges::copy(space, std::back_inserter(plan_.space));
  }

  // The forward pass comes after it, and needs none of its results.
  void add_decode() {
    plan_.launches.back().overlaps_previous = profile_.overlaps_launches;
    AttentionConfig config;
    config.decode = DecodeConfig::heuristic(form_, profile_);
    config = with_settings(config, overrides_);
    std::ranges::move(decode_launches(kernel_with_scores("decode", Needs::kValue), form_,
                                      has_raw_scores(), config.decode, profile_),
                      std::back_inserter(plan_.launches));
    if (form_.decode) plan_.space.clear();
    describe_pass("decode", describe(config.decode),
                  form_.decode ? DecodeConfig::space() : TuningSpace{});
  }

  void add_backward(PassWork work) {
    if (is_softmax()) add_row_kernels();
    add_pass(kQueries, "queries", &AttentionConfig::queries, work, Needs::kCaptureGradients);
    work.keys_resident = true;
    work.gives_dv = true;
    // Wide gradients take a pass each, unless its tile would leave warpgroups only one stage.
    constexpr int kWidestApart = 320;
    if (work.is_wide()) {
      work.gives_dv = work.head_size + work.value_size > kWidestApart &&
                      config_for(&AttentionConfig::keys, work).keys.warpgroups;
    }
    add_pass(kKeys, "keys", &AttentionConfig::keys, work, Needs::kDerivative);
    if (can_fuse(work)) add_fused(work);
    if (work.gives_dv) return;
    work.gives_dq_or_dk = false;
    work.gives_dv = true;
    add_pass(kValues, "values", &AttentionConfig::values, work, Needs::kValue);
  }

  // Turns at dQ go by position, so the fused pass cannot skip what a mask_mod hides. The queries
  // pass is the one that gives the captures' gradients.
  bool can_fuse(const PassWork& work) const {
    return fused_step_rows(work.head_size, work.value_size) > 0 && problem_.mask_mod.empty() &&
           !modifiers_.has_gradients() &&
           config_for(&AttentionConfig::fused, work).fused.warpgroups;
  }

  void add_fused(PassWork work) {
    constexpr int kFinishThreads = 256;
    constexpr int kFinishBlocks = 4;  // On a multiprocessor.
    work.is_fused = true;
    add_pass(kFused, "fused", &AttentionConfig::fused, work, Needs::kDerivative);
    plan_.launches.back().tiles.fewest_keys = config_for(&AttentionConfig::fused, work).fuses_from;
    const int rows = fused_step_rows(work.head_size, work.value_size);
    KernelSpec kernel{.entry_point = "kiln_attention_finish_queries",
                      .header = "ops/jagged_attention/query_sums.cuh",
                      .instance = "FinishQueries",
                      .threads = kFinishThreads,
                      .resident_blocks = kFinishBlocks,
                      .argument_bytes = sizeof(device::AttentionArguments)};
    kernel.set_type("Element", form_.dtype);
    kernel.set_number("kHeadSize", form_.head_size);
    kernel.set_number("kTileRows", rows);
    for (const char* flag : {"kIsForward", "kKeysResident", "kIsFused", "kPaged"})
      kernel.set_flag(flag, false);
    kernel.set_number("kSectionRows", 1 << 30);
    plan_.launches.push_back({.kernel = std::move(kernel),
                              .rows_per_group = rows,
                              .role = static_cast<int>(kFinish),
                              .tiles = {.columns = form_.head_size,
                                        .max_workers = kFinishBlocks * profile_.multiprocessors}});
  }

  void add_row_kernels() {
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
    plan_.launches.push_back({.kernel = {.entry_point = "kiln_attention_sinks",
                                         .header = "ops/jagged_attention/sink_gradient.cuh",
                                         .instance = "SinkGradient",
                                         .threads = device::kSinkThreads,
                                         .argument_bytes = sizeof(device::SinkArguments)},
                              .rows_per_group = 1,
                              .role = static_cast<int>(kSinks)});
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
    const AttentionConfig config = config_for(pass, work);
    Launch launch = pass_launch(kernel_with_scores(name, needs), work, config.*pass, profile_);
    launch.role = static_cast<int>(role);
    if (config.workers > 0) launch.tiles.max_workers = config.workers;
    plan_.launches.push_back(std::move(launch));
    describe_pass(name, describe(config.*pass), (config.*pass).space(work, name + "."));
  }

  const AttentionProblem& problem_;
  const AttentionForm& form_;
  const DeviceProfile& profile_;
  const Settings& overrides_;
  Modifiers modifiers_;
  Plan plan_;
};

AttentionForm in_whole_lines(AttentionForm form) {
  for (int* size : {&form.head_size, &form.value_size})
    *size = round_up(*size, device::kLineBytes / size_of(form.dtype));
  return form;
}

}  // namespace

AttentionForm AttentionForm::canonical() const {
  require(is_float(dtype), "dtype must be fp16, bf16 or fp32");
  require(
      head_size >= 1 && head_size <= kMaxHeadSize && value_size >= 0 && value_size <= kMaxHeadSize,
      "head_size and value_size must be from 1 to 256");
  AttentionForm form = *this;
  require(!paged || !backward, "paged keys have no backward call");
  form.decode &= !backward;
  form.cached = (cached || paged) && !backward && activation == Activation::kSoftmax && !dropout_p;
  if (value_size == 0) form.value_size = head_size;
  for (const int size : {form.head_size, form.value_size})
    form.aligned &= size * size_of(dtype) % device::kWidestAccess == 0;
  const int size = round_up(form.head_size, 16);
  if (form.aligned && size_of(dtype) == 2 && (size == 80 || size == 96) &&
      round_up(form.value_size, 16) == size) {
    form.head_size = form.value_size = size;
    return form;
  }
  return in_whole_lines(form);
}

AttentionProblem AttentionProblem::canonical() const {
  std::vector<CaptureForm> forms = parse_captures(captures);
  std::ranges::sort(forms, {}, &CaptureForm::name);
  for (CaptureForm& capture : forms) capture.has_gradient &= form.backward;
  AttentionProblem problem = {form.canonical(), score_mod, mask_mod, text_of(forms)};
  problem.form.cached &= mask_mod.empty();  // The decode pass would read all that one hides.
  KernelSpec unused;
  modifiers_of(problem).declare(unused, form.backward ? Needs::kCaptureGradients : Needs::kValue);
  // What remains needs no escapes in a manifest.
  for (std::string* text : {&problem.score_mod, &problem.mask_mod})
    std::ranges::replace_if(*text, [](char c) { return c < ' '; }, ' ');
  return problem;
}

// Manifests of version 1 have sizes in whole lines alone, and still serve the others.
AttentionProblem AttentionProblem::fallback() const {
  AttentionProblem problem = *this;
  problem.form = in_whole_lines(form);
  problem.form.aligned &= problem.form.head_size != form.head_size;
  return problem;
}

AttentionProblem AttentionProblem::last_resort() const { return fallback().fallback(); }

Plan AttentionProblem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  return Planner(*this, profile, overrides).plan();
}

}  // namespace kiln::codegen
