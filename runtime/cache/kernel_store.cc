#include "runtime/cache/kernel_store.h"

#include <fmt/format.h>

#include <chrono>
#include <system_error>
#include <utility>

namespace kiln::runtime {

KernelStore::KernelStore(DiskCache::Settings settings, Counters& counters, const Log& log)
    : disk_(std::move(settings), counters, log), counters_(counters), log_(log) {}

bool KernelStore::find(const Recipe& recipe, const DiskCache::Use& use) {
  if (const std::string* binary = built_.find(recipe.key)) {
    use(*binary);
    return true;
  }
  if (!disk_.find(recipe.key, use)) return false;
  ++counters_.disk_hits;
  log_.debug(fmt::format("found {} ({}) on disk", recipe.label, recipe.key.hex()));
  return true;
}

void KernelStore::build(const Recipe& recipe) {
  built_.try_get(recipe.key, [&]() -> std::unique_ptr<std::string> {
    const auto lock = disk_.lock(recipe.key);
    if (disk_.holds(recipe.key)) return nullptr;
    Compiled compiled = compile(recipe);
    try {
      disk_.publish(recipe, compiled);
    } catch (const std::system_error& error) {
      ++counters_.cache_faults;
      log_.warn_once("publishing", fmt::format("keeping kernels in memory only: {}", error.what()));
    }
    return std::make_unique<std::string>(std::move(compiled.binary));
  });
}

void KernelStore::prebuild(const Recipe& recipe) {
  if (disk_.find(recipe.key, [](std::string_view) {}, recipe.compiler)) {
    ++counters_.disk_hits;
    return;
  }
  disk_.check_writable();
  const auto lock = disk_.lock(recipe.key);
  if (disk_.holds(recipe.key, recipe.compiler)) {
    ++counters_.disk_hits;
  } else {
    disk_.publish(recipe, compile(recipe));
  }
}

Compiled KernelStore::compile(const Recipe& recipe) {
  const auto start = std::chrono::steady_clock::now();
  Compiled compiled = recipe.compiler->compile(recipe.source, recipe.files.get());
  const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  ++counters_.compiled;
  counters_.compile_ns += elapsed.count();
  log_.info(fmt::format("compiled {} ({}) in {} ms", recipe.label, recipe.key.hex(),
                        elapsed.count() / 1'000'000));
  return compiled;
}

}  // namespace kiln::runtime
