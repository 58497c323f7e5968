#include "runtime/cache/disk_cache.h"

#include <fmt/format.h>

#include <system_error>
#include <utility>

#include "runtime/cache/eviction.h"
#include "runtime/target/device.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

// Access times are often switched off, so a file's modification time is its last use.
void mark_used(const fs::path& file) {
  std::error_code not_ours;
  fs::last_write_time(file, fs::file_time_type::clock::now(), not_ours);
}

void ignore(std::string_view /*unused*/) {}

}  // namespace

DiskCache::DiskCache(Settings settings, Counters& counters, const Log& log)
    : settings_(std::move(settings)), layers_(settings_.read_only), counters_(counters), log_(log) {
  if (!settings_.writable.empty()) layers_.push_back(settings_.writable);
}

// Anew each time, as a directory may appear or change its permissions while a server runs.
CacheDirectory DiskCache::open(const fs::path& layer) const {
  CacheDirectory directory(layer, settings_.trust,
                           settings_.is_personal && layer == settings_.writable);
  if (directory.is_private_folder()) {
    log_.warn_once(layer, fmt::format("anyone can write to {}, so only {} is used", layer.string(),
                                      directory.path().string()));
  }
  return directory;
}

bool DiskCache::find(const Digest& key, const Use& use, const Compiler* compiler) {
  return search(
      layers_, key, offering_to(use),
      [&](const std::string& fault) {
        ++counters_.cache_faults;
        log_.warn_once(fault, fault);
      },
      compiler);
}

bool DiskCache::holds(const Digest& key, const Compiler* compiler) {
  return search(layers_, key, offering_to(ignore), ignore, compiler);
}

std::string DiskCache::fault_of(const Digest& key) {
  std::string first;
  search(
      layers_, key, offering_to(ignore),
      [&](const std::string& fault) {
        if (first.empty()) first = fault;
      },
      nullptr);
  return first;
}

void DiskCache::copy_from_read_only(const Recipe& recipe) {
  const auto copy = [&](const fs::path& file, std::string_view binary) {
    publish(recipe, {std::string(binary), file.stem(), ""});
    return true;
  };
  if (!settings_.read_only.empty() &&
      !search({&settings_.writable, 1}, recipe.key, offering_to(ignore), ignore, recipe.compiler))
    search(settings_.read_only, recipe.key, copy, ignore, recipe.compiler);
}

DiskCache::Take DiskCache::offering_to(const Use& use) {
  return
      [this, use](const fs::path& /*file*/, std::string_view binary) { return offer(binary, use); };
}

bool DiskCache::search(std::span<const fs::path> layers, const Digest& key, const Take& take,
                       const Complain& complain, const Compiler* compiler) {
  for (const fs::path& layer : layers) {
    const CacheDirectory directory = open(layer);
    if (const std::string objection = directory.objection(); !objection.empty()) {
      complain("a cache is not trusted: " + objection);
      continue;
    }
    for (const fs::path& file : directory.variants(key.hex())) {
      if (compiler != nullptr && !compiler->can_stand_for(file.stem().string())) continue;
      try {
        if (!take(file, directory.read(file).binary)) continue;
        if (layer == settings_.writable) mark_used(file);
        return true;
      } catch (const BadEntry& fault) {
        complain(fmt::format("{} {}", file.string(), fault.what()));
      } catch (const BinaryRejected& fault) {
        complain(fmt::format("{} is of no use: {}", file.string(), fault.what()));
      }
    }
  }
  return false;
}

// A rejected binary is remembered, or it would pass for another process's finished work.
bool DiskCache::offer(std::string_view binary, const Use& use) {
  const std::string digest = Digest::of({binary}).hex();
  if (const std::scoped_lock lock(rejected_mutex_); rejected_.contains(digest)) return false;
  try {
    use(binary);
    return true;
  } catch (const BinaryRejected&) {
    const std::scoped_lock lock(rejected_mutex_);
    rejected_.insert(digest);
    throw;
  }
}

void DiskCache::check_writable() const { open(settings_.writable).create(); }

std::unique_ptr<FileLock> DiskCache::lock(const Digest& key) {
  if (settings_.writable.empty() || !locks_work_) return nullptr;
  const CacheDirectory directory = open(settings_.writable);
  try {
    directory.create();
  } catch (const std::system_error&) {
    return nullptr;  // Publishing will report it.
  }
  try {
    return std::make_unique<FileLock>(directory.lock_file(), static_cast<std::uint32_t>(key.low),
                                      settings_.lock_patience);
  } catch (const std::system_error& error) {
    locks_work_ = false;  // So that a hung lock server costs one wait, and not one a kernel.
    ++counters_.cache_faults;
    log_.warn_once("locks", fmt::format("compiling without locks: {}", error.what()));
    return nullptr;
  }
}

void DiskCache::publish(const Recipe& recipe, const Compiled& compiled) {
  if (settings_.writable.empty()) return;
  const CacheDirectory directory = open(settings_.writable);
  const std::uint64_t bytes =
      directory.write({recipe.key.hex(), recipe.label, compiled.binary}, compiled.variant);

  const std::scoped_lock lock(eviction_mutex_);
  const Evicted evicted = make_room(directory, bytes, settings_.max_bytes);
  if (evicted.files > 0) log_.info(fmt::format("evicted {} cache entries", evicted.files));
}

std::string DiskCache::describe() const {
  std::vector<std::string> paths;
  paths.reserve(layers_.size());
  for (const fs::path& layer : layers_) paths.push_back(CacheDirectory(layer).path());
  return paths.empty() ? "no cache directory" : fmt::format("{}", fmt::join(paths, ", "));
}

}  // namespace kiln::runtime
