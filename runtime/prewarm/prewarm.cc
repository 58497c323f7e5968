#include "runtime/prewarm/prewarm.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "codegen/candidates.h"
#include "runtime/core/compilers.h"
#include "runtime/support/parallel.h"
#include "runtime/support/reject.h"
#include "runtime/tuning/table_file.h"
#include "runtime/tuning/tuning.h"

namespace kiln::runtime {
namespace {

constexpr std::size_t kMaxJobs = 1024;

// The distinct kernels of some plans.
class KernelList {
 public:
  struct Item {
    Recipe recipe;
    std::string arch;
    std::set<int> lines;
  };

  // An architecture's kernels are shared by its models, so they must suit the oldest driver.
  explicit KernelList(std::span<const codegen::DeviceModel> models) {
    std::map<std::string, int> drivers;
    for (const codegen::DeviceModel& model : models) {
      int& oldest = drivers[model.profile.arch];
      if (model.driver != 0 && (oldest == 0 || model.driver < oldest)) oldest = model.driver;
    }
    for (const auto& [arch, driver] : drivers) compilers_[arch] = make_compiler(arch, driver);
  }

  void add(const codegen::Plan& plan, const std::string& arch, int line) {
    for (const codegen::Launch& launch : plan.launches) {
      Recipe recipe(launch.kernel, *compilers_.at(arch), arch);
      const auto [place, is_new] = places_.try_emplace(recipe.key, items_.size());
      if (is_new) items_.push_back({std::move(recipe), arch, {}});
      items_[place->second].lines.insert(line);
    }
  }

  const std::vector<Item>& items() const { return items_; }

 private:
  std::map<std::string, std::unique_ptr<Compiler>> compilers_;
  std::unordered_map<Digest, std::size_t, Digest::Hash> places_;
  std::vector<Item> items_;
};

KernelList list_kernels(const Manifest& manifest, std::span<const codegen::DeviceModel> models,
                        const Runtime& runtime, const Tuning& outranking, Failures& failures) {
  KernelList kernels(models);
  const codegen::Settings& config = runtime.options().config;
  for (const codegen::DeviceModel& model : models) {
    const codegen::DeviceProfile profile = model.profile.with(runtime.options().gemm);
    for (const Manifest::Item& item : manifest.items) {
      try {
        for (const codegen::AnyProblem& part : item.problem.parts_and_companions()) {
          for (const auto& candidate : codegen::candidates_to_prewarm(part, profile, config))
            kernels.add(candidate.plan(), profile.arch, item.line);
          for (const Tuning* tuning : {&runtime.tuning(), &outranking}) {
            for (const TuningEntry* entry : tuning->consult(part, model))
              kernels.add(part.plan(entry->gpu.profile, entry->config), profile.arch, item.line);
          }
        }
      } catch (const std::invalid_argument& refusal) {
        failures.add({item.line, profile.arch, KILN_COMPILE_FAILED, refusal.what()});
      }
    }
  }
  return kernels;
}

// Returns false if the compiler refuses it.
bool prebuild(KernelStore& store, const KernelList::Item& kernel, Failures& failures) {
  try {
    store.prebuild(kernel.recipe);
    return true;
  } catch (const std::system_error& error) {
    throw Error(KILN_IO_ERROR, error.what());
  } catch (const Error& error) {
    if (error.status() != KILN_COMPILE_FAILED) throw;
    for (const int line : kernel.lines) {
      failures.add({line, kernel.arch, error.status(),
                    fmt::format("cannot compile {}: {}", kernel.recipe.label, error.what())});
    }
    return false;
  }
}

// So that the writable cache serves the manifest alone, wherever it is shipped.
void complete(Runtime& runtime, std::span<const Recipe* const> kernels) {
  try {
    for (const Recipe* kernel : kernels) runtime.store().disk().copy_from_read_only(*kernel);
  } catch (const std::system_error& error) {
    runtime.log().warn(fmt::format("{} serves the manifest only beside KILN_CACHE_PATH: {}",
                                   runtime.options().cache_dir.string(), error.what()));
  }
  for (const std::filesystem::path& layer : runtime.options().cache_path) {
    const std::string table = CacheDirectory(layer).tuning_table();
    if (std::ranges::count(runtime.tuning().names(), table) > 0)
      runtime.log().warn(fmt::format("{} is used, but only --table would ship it", table));
  }
}

// Merges the table that the runtime names into the cache's own. Returns those of the cache's
// entries that have won, whose kernels a server will want too.
TuningTable ship_table(const Runtime& runtime) try {
  const Options& options = runtime.options();
  if (!options.tuning || options.tuning->empty()) return {};
  if (!runtime.tuning().faults().empty()) reject("{}", runtime.tuning().faults()[0]);
  const CacheDirectory cache(options.cache_dir, options.cache_trust, options.is_home_cache);
  const std::filesystem::path own = cache.tuning_table();
  if (std::error_code absent; std::filesystem::equivalent(*options.tuning, own, absent)) return {};
  cache.create();
  if (const std::string objection = cache.objection_to(own); !objection.empty())
    throw Error(KILN_IO_ERROR, "the cache's tuning table is not trusted: " + objection);

  const TuningTable named = runtime.tuning().own_entries();
  TuningTable winners = add_to_table(own, named);
  std::erase_if(winners, [&](const TuningEntry& entry) {
    const auto rivals = std::ranges::equal_range(named, entry.problem, {}, &TuningEntry::problem);
    return std::ranges::none_of(rivals, [&](const TuningEntry& rival) {
      return rival.has_subject_of(entry) && rival.config != entry.config;
    });
  });
  if (!winners.empty()) {
    runtime.log().warn(fmt::format(
        "{} has a further or later entry for {}, which stays in effect, as do any like it",
        own.string(), codegen::join(winners[0].problem)));
  }
  return winners;
} catch (const std::system_error& error) {
  throw Error(KILN_IO_ERROR, error.what());
}

}  // namespace

std::vector<Failure> prewarm(Runtime& runtime, const Manifest& manifest,
                             std::span<const codegen::DeviceModel> models, std::size_t jobs,
                             const Progress& progress) {
  const Options& options = runtime.options();
  if (options.cache_dir.empty()) reject("prewarming needs a cache directory; set KILN_CACHE_DIR");
  if (jobs > kMaxJobs) reject("jobs is {}, but must be at most {}", jobs, kMaxJobs);
  Tuning outranking(runtime.log(), options.gemm);
  outranking.add("the cache's table", ship_table(runtime));
  Failures failures;
  const KernelList list = list_kernels(manifest, models, runtime, outranking, failures);
  const std::vector<KernelList::Item>& kernels = list.items();

  std::mutex mutex;
  std::vector<const Recipe*> built;
  std::size_t done = 0;
  std::atomic<bool> hopeless = false;
  progress(0, kernels.size());
  parallel_for(kernels.size(), static_cast<unsigned>(jobs), [&](std::size_t i) {
    if (hopeless) return;
    try {
      const bool succeeded = prebuild(runtime.store(), kernels[i], failures);
      const std::scoped_lock lock(mutex);
      if (succeeded) built.push_back(&kernels[i].recipe);
      progress(++done, kernels.size());
    } catch (...) {
      hopeless = true;
      throw;
    }
  });

  complete(runtime, built);

  DiskCache& disk = runtime.store().disk();
  const auto is_kept = [&](const Recipe* kernel) {
    return disk.holds(kernel->key, kernel->compiler);
  };
  if (!std::ranges::all_of(built, is_kept)) {
    throw Error(KILN_IO_ERROR,
                fmt::format("{} has not kept all {} kernels; if they outgrow its cap of {} bytes, "
                            "raise KILN_CACHE_MAX_BYTES, and otherwise see `kiln cache verify`",
                            options.cache_dir.string(), built.size(), options.cache_max_bytes));
  }
  return failures.in_order();
}

std::vector<codegen::AnyProblem> problems_to_serve(const Manifest::Item& item) {
  std::vector<codegen::AnyProblem> problems;
  for (const codegen::AnyProblem& part : item.problem.parts_and_companions()) {
    problems.insert(problems.end(), {part, part.fallback()});
    if (const auto last = part.last_resort()) problems.push_back(*last);
  }
  return problems;
}

std::vector<Failure> preload(Executor& executor, const Manifest& manifest) {
  Failures failures;
  parallel_for(manifest.items.size(), 0, [&](std::size_t i) {
    const Manifest::Item& item = manifest.items[i];
    const auto describe = [&] { return ManifestEntry{item.problem}; };
    const PublicCall scope(describe);
    try {
      for (const codegen::AnyProblem& problem : problems_to_serve(item)) executor.preload(problem);
    } catch (const Error& error) {
      failures.add({item.line, executor.device().profile().arch, error.status(), error.what()});
    }
  });
  return failures.in_order();
}

}  // namespace kiln::runtime
