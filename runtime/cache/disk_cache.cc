#include "runtime/cache/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>
#include <utility>
#include <vector>

#include "runtime/cache/entry.h"
#include "runtime/support/files.h"
#include "runtime/target/device.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".kernel";

// Sorted, so that every process picks the same one.
std::vector<fs::path> variants_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (it->path().extension() == kExtension) files.push_back(it->path());
  }
  std::sort(files.rbegin(), files.rend());
  return files;
}

}  // namespace

DiskCache::DiskCache(fs::path directory, Counters& counters, const Log& log)
    : directory_(std::move(directory)), counters_(counters), log_(log) {}

bool DiskCache::find(const Digest& key, const std::function<void(std::string_view)>& use) const {
  if (directory_.empty()) return false;
  for (const fs::path& path : variants_in(directory_ / key.hex())) {
    std::string fault = "it is damaged";
    try {
      const InputFile file(path);
      const std::string bytes = file.size() <= kMaxEntryBytes ? file.read(0, file.size()) : "";
      if (const auto binary = decode_entry(key, bytes)) {
        use(*binary);
        return true;
      }
    } catch (const std::system_error& error) {
      fault = error.what();
    } catch (const BinaryRejected& error) {
      fault = error.what();
    }
    ++counters_.cache_faults;
    log_.warn(fmt::format("passing over {}: {}", path.string(), fault));
  }
  return false;
}

void DiskCache::publish(const Digest& key, const Compiled& compiled) const {
  if (directory_.empty()) return;
  try {
    const fs::path folder = directory_ / key.hex();
    fs::create_directories(folder);
    AtomicFile file(folder / (compiled.variant + std::string(kExtension)));
    file.write(encode_entry(key, compiled.binary));
    file.commit();
  } catch (const std::system_error& error) {
    ++counters_.cache_faults;
    if (!warned_unwritable_.exchange(true)) {
      log_.warn(fmt::format("keeping kernels in memory only: {}", error.what()));
    }
  }
}

}  // namespace kiln::runtime
