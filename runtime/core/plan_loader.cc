#include "runtime/core/plan_loader.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <unordered_set>
#include <utility>

#include "codegen/candidates.h"
#include "runtime/support/parallel.h"
#include "runtime/tuning/tuning.h"

namespace kiln::runtime {

// One walk down a problem's candidates, with what it learns on the way.
class PlanLoader::Search {
 public:
  Search(PlanLoader& loader, const codegen::AnyProblem& problem, Jit jit)
      : loader_(loader), services_(loader.services_), problem_(problem), jit_(jit) {}

  Choice run() {
    bool is_first = true;
    for (const codegen::Candidate& candidate :
         codegen::candidates_to_serve(problem_, loader_.profile_, configs_)) {
      codegen::Plan plan = candidate.plan();
      if (auto kernels = try_load(plan)) {
        const Standing standing = candidate.is_last_resort                ? Standing::kLastResort
                                  : is_first || !candidate.config.empty() ? Standing::kBest
                                                                          : Standing::kFallback;
        report(candidate, plan, standing);
        return {std::move(plan), std::move(*kernels), standing};
      }
      if (is_on_its_way()) break;
      is_first = false;
    }
    fail();
  }

 private:
  struct Missing {
    std::size_t index;  // Among the plan's launches.
    Recipe recipe;
  };

  codegen::DeviceModel model() const { return {loader_.device_.name(), loader_.device_.profile()}; }

  std::vector<codegen::Settings> preferred_configs() const {
    if (!services_.options.config.empty()) return {services_.options.config};
    return services_.tuning->winners(problem_, model());
  }

  void report(const codegen::Candidate& chosen, const codegen::Plan& plan,
              Standing standing) const {
    if (standing != Standing::kBest)
      services_.log.info(fmt::format("a fallback serves {}", problem_.manifest_line()));
    if (!services_.options.config.empty()) return;
    if (!chosen.config.empty()) {
      services_.log.info(fmt::format("the tuned plan {} serves {}", codegen::join(plan.config),
                                     codegen::join(problem_.key())));
    }
    if (configs_.empty() || chosen.config == configs_[0]) return;
    for (const TuningEntry* entry : services_.tuning->consult(problem_, model()))
      services_.tuning->note_absent_kernels(*entry);
  }

  std::optional<std::vector<const Kernel*>> try_load(const codegen::Plan& plan) {
    for (const codegen::Launch& launch : plan.launches) {
      if (launch.kernel.cluster >= refused_cluster_) return std::nullopt;
    }
    std::vector<const Kernel*> kernels;
    std::vector<Missing> missing;
    try {
      for (const codegen::Launch& launch : plan.launches) {
        Recipe recipe = loader_.recipe_for(launch.kernel);
        kernels.push_back(absent_.contains(recipe.key) ? nullptr
                                                       : loader_.find(launch.kernel, recipe));
        if (kernels.back() == nullptr) missing.push_back({kernels.size() - 1, std::move(recipe)});
      }
      if (missing.empty() || compile(plan, missing, kernels)) return kernels;
    } catch (const ClusterRefused& refusal) {
      refused_cluster_ = refusal.cluster();
      services_.log.warn_once(refusal.what(), refusal.what());
      return std::nullopt;
    }
    const bool is_best = wanted_.empty();
    for (Missing& kernel : missing) {
      absent_.insert(kernel.recipe.key);
      if (is_best) wanted_.push_back(std::move(kernel.recipe));
    }
    return std::nullopt;
  }

  // On several threads, since a plan can have a dozen kernels. Returns whether it was possible.
  bool compile(const codegen::Plan& plan, const std::vector<Missing>& missing,
               std::vector<const Kernel*>& kernels) {
    if (jit_ != Jit::kOn || no_compiler_) return false;
    count_miss();
    try {
      parallel_for(missing.size(), 0,
                   [&](std::size_t i) { services_.store.build(missing[i].recipe); });
      for (const auto& [index, recipe] : missing)
        kernels[index] = &loader_.compile(plan.launches[index].kernel, recipe);
    } catch (const Error& error) {
      if (error.status() != KILN_UNAVAILABLE) throw;
      no_compiler_ = error.what();
    }
    return !no_compiler_;
  }

  // A problem keeps the plan that it gets, so it waits for a better one that is being compiled.
  bool is_on_its_way() const {
    return jit_ == Jit::kBackground && std::ranges::any_of(wanted_, [&](const Recipe& recipe) {
             return services_.background->is_unfinished(recipe.key.hex());
           });
  }

  void count_miss() {
    if (!std::exchange(missed_, true)) ++services_.counters.misses;
  }

  // The kernels may be on disk after all, and refused.
  std::string places_searched() const {
    DiskCache& disk = services_.store.disk();
    for (const Digest& key : absent_) {
      if (const std::string fault = disk.fault_of(key); !fault.empty())
        return fmt::format("{}; {}", disk.describe(), fault);
    }
    return disk.describe();
  }

  [[noreturn]] void fail() {
    count_miss();
    const std::string line = PublicCall::entry_for(problem_).line();
    if (jit_ == Jit::kBackground) {
      for (const Recipe& recipe : wanted_) {
        services_.background->start(recipe.key.hex(),
                                    [&store = services_.store, recipe] { store.build(recipe); });
      }
      throw Error(KILN_NOT_READY,
                  fmt::format("the call's kernels are being compiled, so try again later; to have "
                              "them ready next time, prewarm this manifest line: {}",
                              line));
    }
    const std::string message = fmt::format(
        "the call's kernels for {} are not cached (searched {}), and {}; prewarm this manifest "
        "line: {}",
        loader_.device_.profile().arch, places_searched(), no_compiler_.value_or("KILN_JIT is off"),
        line);
    services_.log.warn_once(problem_.manifest_line(), message);
    throw Error(no_compiler_ ? KILN_UNAVAILABLE : KILN_NOT_CACHED, message);
  }

  PlanLoader& loader_;
  Services& services_;
  const codegen::AnyProblem& problem_;
  const Jit jit_;
  const std::vector<codegen::Settings> configs_ = preferred_configs();

  int refused_cluster_ = std::numeric_limits<int>::max();
  std::unordered_set<Digest, Digest::Hash> absent_;  // Candidates share many kernels.
  std::vector<Recipe> wanted_;                       // What the best plan lacks.
  std::optional<std::string> no_compiler_;           // Why there is none.
  bool missed_ = false;
};

PlanLoader::Choice PlanLoader::choose(const codegen::AnyProblem& problem, Jit jit) {
  return Search(*this, problem, jit).run();
}

const Kernel& PlanLoader::build(const codegen::KernelSpec& spec) {
  const Recipe recipe = recipe_for(spec);
  const Kernel* kernel = find(spec, recipe);
  return kernel != nullptr ? *kernel : compile(spec, recipe);
}

Recipe PlanLoader::recipe_for(const codegen::KernelSpec& spec) const {
  return {spec, device_.compiler(), device_.profile().arch};
}

const Kernel* PlanLoader::find(const codegen::KernelSpec& spec, const Recipe& recipe) {
  return kernels_.try_get(recipe.key, [&] {
    std::unique_ptr<Kernel> kernel;
    services_.store.find(recipe,
                         [&](std::string_view binary) { kernel = device_.load(spec, binary); });
    return kernel;
  });
}

const Kernel& PlanLoader::compile(const codegen::KernelSpec& spec, const Recipe& recipe) {
  // It goes round again if another process got there first, with a binary that this device rejects.
  while (true) {
    services_.store.build(recipe);
    if (const Kernel* kernel = find(spec, recipe)) return *kernel;
  }
}

}  // namespace kiln::runtime
