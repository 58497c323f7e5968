#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <stdexcept>

#include "runtime/cache/eviction.h"
#include "runtime/support/reject.h"
#include "runtime/support/utc.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace kiln::cli {
namespace {

using Json = nlohmann::ordered_json;
using runtime::CacheDirectory;

struct Inspected {
  CacheDirectory::File file;
  std::string label = {};
  std::string fault = {};  // Empty if a runtime would use it.
};

std::vector<Inspected> inspect_every_layer() {
  const runtime::Options options = command_options();
  std::vector<std::filesystem::path> layers = options.cache_path;
  if (!options.cache_dir.empty() && std::ranges::count(layers, options.cache_dir) == 0)
    layers.push_back(options.cache_dir);
  std::vector<Inspected> entries;
  for (const std::filesystem::path& layer : layers) {
    const CacheDirectory directory(layer, options.cache_trust);
    if (access(directory.path().c_str(), R_OK | X_OK) != 0) {
      fmt::print(stderr, "kiln: warning: cannot read {}: {}\n", directory.path().string(),
                 std::strerror(errno));
    }
    for (const CacheDirectory::File& file : directory.files(CacheDirectory::Links::kFollow)) {
      if (file.is_temporary) continue;
      try {
        entries.push_back({.file = file, .label = directory.read(file.path).label});
      } catch (const runtime::BadEntry& fault) {
        entries.push_back({.file = file, .fault = fault.what()});
      }
    }
  }
  return entries;
}

std::string last_use_of(const CacheDirectory::File& file) {
  return runtime::utc_text(std::chrono::file_clock::to_sys(file.last_used)) + "Z";
}

void list(const std::vector<Inspected>& entries, const std::string& summary, bool json) {
  Json report = report_with({});
  report["entries"] = Json::array();
  for (const auto& [file, label, fault] : entries) {
    if (json) {
      report["entries"].push_back({{"path", file.path.string()},
                                   {"bytes", file.bytes},
                                   {"last_used", last_use_of(file)},
                                   {"kernel", label},
                                   {"fault", fault}});
    } else {
      fmt::print("{} {:>9} {} {}\n", last_use_of(file), file.bytes, file.path.string(),
                 fault.empty() ? label : fault);
    }
  }
  json ? print(report) : fmt::print("{}\n", summary);
}

CacheDirectory writable_layer(const runtime::Options& options) {
  if (options.cache_dir.empty()) runtime::reject("there is no cache directory; set KILN_CACHE_DIR");
  return CacheDirectory(options.cache_dir, options.cache_trust);
}

void report_removal(const CacheDirectory& directory, const runtime::Evicted& evicted, bool json) {
  Json report = report_with({});
  report.update({{"removed", evicted.files},
                 {"bytes_removed", evicted.bytes},
                 {"bytes_left", evicted.bytes_left}});
  if (json) return print(report);
  fmt::print("removed {} files ({} bytes) from {}; {} bytes are left\n", evicted.files,
             evicted.bytes, directory.path().string(), evicted.bytes_left);
}

}  // namespace

void cache_ls(const CacheArguments& arguments) {
  const std::vector<Inspected> entries = inspect_every_layer();
  std::uint64_t bytes = 0;
  for (const Inspected& entry : entries) bytes += entry.file.bytes;
  list(entries, fmt::format("{} entries, {} bytes", entries.size(), bytes), arguments.json);
}

void cache_verify(const CacheArguments& arguments) {
  // A mistyped path must not pass for an image with nothing wrong in it.
  for (const std::filesystem::path& layer : command_options().cache_path) {
    if (std::error_code error; !std::filesystem::is_directory(layer, error)) {
      throw std::runtime_error(
          fmt::format("KILN_CACHE_PATH names {}, which is not a directory", layer.string()));
    }
  }
  std::vector<Inspected> entries = inspect_every_layer();
  const std::size_t sound =
      std::erase_if(entries, [](const Inspected& entry) { return entry.fault.empty(); });
  list(entries, fmt::format("{} entries are sound", sound), arguments.json);
  if (entries.empty()) return;
  throw std::runtime_error(
      fmt::format("{} entries cannot be used; prewarming rebuilds them, and `kiln cache prune` "
                  "removes the damaged ones",
                  entries.size()));
}

void cache_prune(const CacheArguments& arguments) {
  const runtime::Options options = command_options();
  const std::uint64_t max_bytes = arguments.max_bytes
                                      ? runtime::parse_bytes("--max-bytes", *arguments.max_bytes)
                                      : options.cache_max_bytes;
  const CacheDirectory directory = writable_layer(options);
  report_removal(directory, prune(directory, max_bytes), arguments.json);
}

void cache_clear(const CacheArguments& arguments) {
  const CacheDirectory directory = writable_layer(command_options());
  report_removal(directory, clear(directory), arguments.json);
}

}  // namespace kiln::cli
