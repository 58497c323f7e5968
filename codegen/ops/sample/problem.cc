#include "codegen/ops/sample/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "codegen/gemm/config.h"
#include "codegen/ops/linear_cross_entropy/problem.h"
#include "codegen/ops/scale/problem.h"
#include "templates/ops/sample/arguments.h"

namespace kiln::codegen {
namespace {

using device::kStripClasses;
using device::kWarpSize;

// No choice changes a bit of any result.
struct DrawConfig {
  int draw_threads = 512;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("draw_threads", self.draw_threads, "of the block that finishes a row");
  }
};

// Selection needs over 64 registers a thread, so with more rows than multiprocessors, smaller
// blocks keep them all running at once.
DrawConfig draw_config_for(const SampleProblem& problem, const DeviceProfile& profile) {
  return {problem.selects && problem.rows.size() > profile.multiprocessors ? 256 : 512};
}

struct LinearSampleConfig : DrawConfig {
  GemmConfig gemm;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    DrawConfig::fields(self, visit);
    GemmConfig::fields(self.gemm, visit);
  }
};

KernelSpec kernel_of(std::string_view file, const char* instance, int threads) {
  return {.entry_point = fmt::format("kiln_sample_{}", file),
          .header = fmt::format("ops/sample/{}.cuh", file),
          .instance = instance,
          .threads = threads,
          .argument_bytes = sizeof(device::SampleArguments)};
}

// What a kernel does to the strips that it has.
void declare_strips(KernelSpec& kernel, const SampleProblem& problem, bool stores,
                    bool summarises) {
  kernel.set_flag("kSoftcap", problem.softcap.passed);
  kernel.set_flag("kMasks", problem.allowed);
  kernel.set_flag("kStores", stores);
  kernel.set_flag("kSummarises", summarises);
  kernel.set_flag("kSums", summarises && problem.log_prob);
}

class Planner {
 public:
  explicit Planner(const DeviceProfile& profile) : profile_(profile) {
    constexpr int kWarps = 4;
    add(SampleRole::kPrepare, {.kernel = kernel_of("prepare", "PrepareRows", kWarps * kWarpSize),
                               .rows_per_group = kWarps});
  }

  void add(SampleRole role, Launch launch) {
    launch.role = static_cast<int>(role);
    launch.overlaps_previous = profile_.overlaps_launches;
    plan_.launches.push_back(std::move(launch));
  }

  void add_summaries(const SampleProblem& problem, bool stores, bool follows_gemm) {
    constexpr int kThreads = 128;
    KernelSpec kernel = kernel_of("summarise", "SummariseStrips", kThreads);
    declare_strips(kernel, problem, stores, /*summarises=*/true);
    kernel.set_type("Logit", problem.dtype);
    kernel.set_flag("kPenalises", problem.penalties);
    kernel.set_flag("kFollowsGemm", follows_gemm);
    add(SampleRole::kSummarise, {.kernel = std::move(kernel),
                                 .rows_per_group = 1,
                                 .tiles = {.columns = kThreads / 4 * kStripClasses}});
  }

  Plan finish(const SampleProblem& problem, const DrawConfig& config, bool reads_stored) {
    const int threads = config.draw_threads;
    require(threads == 128 || threads == 256 || threads == 512 || threads == 1024,
            "draw_threads must be 128, 256, 512 or 1024");
    KernelSpec kernel = kernel_of("draw", "DrawTokens", threads);
    kernel.resident_blocks = std::max(1, (problem.selects ? 512 : 1024) / threads);
    reads_stored |= !problem.selects;
    kernel.set_type("Logit", reads_stored ? DType::kFloat32 : problem.dtype);
    kernel.set_flag("kReadsStored", reads_stored);
    kernel.set_flag("kSums", problem.log_prob);
    kernel.set_flag("kSelects", problem.selects);
    add(SampleRole::kDraw, {.kernel = std::move(kernel), .rows_per_group = 1});
    plan_.space = {{{"draw_threads", doublings(128, 1024)}}};
    return std::move(plan_);
  }

 private:
  const DeviceProfile& profile_;
  Plan plan_;
};

CrossEntropyProblem loss_of(const SampleProblem& problem) {
  CrossEntropyProblem loss;
  loss.classes = problem.classes;
  loss.rows = problem.rows;
  loss.dtype = problem.dtype;
  loss.target = DType::kInt64;
  loss.reduction = Reduction::kNone;
  loss.softcap = problem.softcap;
  loss.temperature = {true};
  loss.valid_classes = problem.valid_classes;
  loss.batch_invariant = true;
  return loss;
}

AnyProblem negation() { return AnyProblem(ScaleProblem{DType::kFloat32}); }

}  // namespace

SampleProblem SampleProblem::canonical() const {
  require(classes >= 1 && classes <= kMaxClasses, "classes must be given, and from 1 to 2^30");
  require(is_float(dtype), "dtype must be fp16, bf16 or fp32");
  require(!batch_invariant || !(penalties || allowed),
          "the loss has no penalties and no mask, so log_prob cannot be batch_invariant with them");
  SampleProblem problem = *this;
  problem.log_prob |= selects;
  problem.valid_classes.passed &= batch_invariant;
  return problem;
}

std::vector<AnyProblem> SampleProblem::companions() const {
  if (!batch_invariant) return {};
  const CrossEntropyProblem loss = loss_of(*this).canonical();
  return {AnyProblem(loss), AnyProblem(loss.fallback()), negation()};
}

Plan SampleProblem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  const auto config = with_settings(draw_config_for(*this, profile), overrides);
  Planner planner(profile);
  planner.add_summaries(*this, stores_logits(), /*follows_gemm=*/false);
  Plan plan = planner.finish(*this, config, stores_logits());
  plan.config = describe(config);
  return plan;
}

LinearSampleProblem LinearSampleProblem::canonical() const {
  require(features >= 1 && features <= LinearCrossEntropyProblem::kMaxFeatures,
          "features must be given, and from 1 to 2^24");
  require(!is_index(linear_bias), "linear_bias must be fp16, bf16 or fp32");
  return {draw.canonical(), features, linear_bias};
}

std::vector<AnyProblem> LinearSampleProblem::companions() const {
  if (!draw.batch_invariant) return {};
  const LinearCrossEntropyProblem loss{
      .loss = loss_of(draw), .features = features, .linear_bias = linear_bias};
  return {AnyProblem(loss.canonical()), negation()};
}

Plan LinearSampleProblem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  const GemmWork work{
      .dtype = draw.dtype, .few_rows = draw.rows.size() <= kFewRows, .may_start_early = true};
  LinearSampleConfig config = {draw_config_for(draw, profile), {}};
  config.gemm = {narrow_tiling_for(draw.rows.size()), work.few_rows ? 1 : 2, 8,
                 draw.rows.is_last() ? 8 : 0};
  config.gemm = config.gemm.within(work, profile);
  config = with_settings(config, overrides);

  KernelSpec kernel = kernel_of("epilogue", "SampleGemm", 0);
  kernel.entry_point = "kiln_sample_gemm";
  kernel.argument_bytes = sizeof(device::GemmWith<device::SampleArguments>);
  declare_strips(kernel, draw, stores_logits(), /*summarises=*/!draw.penalties);
  kernel.set_type("Element", draw.dtype);
  kernel.set_type("Bias", linear_bias);
  kernel.set_flag("kBias", linear_bias != DType::kNone);
  Launch gemm = gemm_launch(std::move(kernel), work, config.gemm, profile);
  require(gemm.tiles.columns % kStripClasses == 0, "a tile must have 128 or 256 columns");

  Planner planner(profile);
  planner.add(SampleRole::kGemm, std::move(gemm));
  if (draw.penalties) {
    planner.add_summaries({.dtype = DType::kFloat32, .penalties = true, .log_prob = draw.log_prob},
                          /*stores=*/draw.selects, /*follows_gemm=*/true);
  }
  Plan plan = planner.finish(draw, config, /*reads_stored=*/true);
  plan.config = describe(config);
  const TuningSpace of_gemm = config.gemm.space("");
  plan.space.insert(plan.space.begin(), of_gemm.begin(), of_gemm.end());
  return plan;
}

}  // namespace kiln::codegen
