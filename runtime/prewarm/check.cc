#include "runtime/prewarm/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "codegen/candidates.h"
#include "runtime/core/compilers.h"
#include "runtime/prewarm/prewarm.h"
#include "runtime/tuning/tuning.h"

namespace kiln::runtime {
namespace {

// The caches, as one model of device would find them.
class Inventory {
 public:
  Inventory(DiskCache& disk, const codegen::DeviceModel& model)
      : disk_(disk), model_(model), compiler_(make_compiler(model.profile.arch, model.driver)) {}

  bool holds(const codegen::Plan& plan) {
    return std::ranges::all_of(plan.launches, [&](const codegen::Launch& launch) {
      const auto [known, is_new] = held_.try_emplace(key_of(launch));
      // With no driver named, any version of the compiler will do.
      if (is_new)
        known->second = disk_.holds(known->first, model_.driver != 0 ? compiler_.get() : nullptr);
      return known->second;
    });
  }

  // For a plan that it does not hold.
  std::string lack_in(const codegen::Plan& plan) {
    const auto lacked = std::ranges::find_if(plan.launches, [&](const codegen::Launch& launch) {
      return !holds({.launches = {launch}, .config = {}});
    });
    const std::string kernel =
        fmt::format("{} for {}", lacked->kernel.entry_point, model_.profile.arch);
    const Digest key = key_of(*lacked);
    if (disk_.holds(key)) return kernel + " is from an NVRTC that is too new for the driver";
    const std::string fault = disk_.fault_of(key);
    return fault.empty() ? kernel + " is absent" : fault;
  }

 private:
  Digest key_of(const codegen::Launch& launch) const {
    return Recipe(launch.kernel, *compiler_, model_.profile.arch).key;
  }

  DiskCache& disk_;
  const codegen::DeviceModel& model_;
  std::unique_ptr<Compiler> compiler_;
  std::unordered_map<Digest, bool, Digest::Hash> held_;
};

}  // namespace

Checked check(Runtime& runtime, const Manifest& manifest,
              std::span<const codegen::DeviceModel> models) {
  Failures misses;
  Failures fallbacks;
  for (const codegen::DeviceModel& model : models) {
    Inventory inventory(runtime.store().disk(), model);
    const codegen::DeviceProfile profile = model.profile.with(runtime.options().gemm);
    const auto is_held = [&](const codegen::Candidate& one) { return inventory.holds(one.plan()); };
    for (const Manifest::Item& item : manifest.items) {
      for (const codegen::AnyProblem& problem : problems_to_serve(item)) {
        for (const TuningEntry* entry : runtime.tuning().consult(problem, model)) {
          if (!inventory.holds(problem.plan(entry->gpu.profile, entry->config)))
            runtime.tuning().note_absent_kernels(*entry);
        }
        const auto candidates = codegen::candidates_to_serve(problem, profile, {});
        if (is_held(candidates[0])) continue;
        const std::string lack = inventory.lack_in(candidates[0].plan());
        if (std::ranges::any_of(candidates, is_held)) {
          fallbacks.add({item.line, profile.arch, KILN_OK, lack + ", so a fallback would serve"});
        } else {
          misses.add({item.line, profile.arch, KILN_NOT_CACHED, lack});
        }
      }
    }
  }
  Checked checked = {misses.in_order(), runtime.tuning().notes()};
  for (const Failure& fallback : fallbacks.in_order())
    checked.notes.push_back(text_of(fallback, manifest));
  return checked;
}

}  // namespace kiln::runtime
