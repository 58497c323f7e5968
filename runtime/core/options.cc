#include "runtime/core/options.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <sstream>

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

// An empty variable counts as unset, as `NAME= command` is meant to.
const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

const char* given_or_variable(const char* given, const char* name) {
  return given != nullptr ? given : variable(name);
}

// The process may change its directory later.
fs::path pinned(const fs::path& path) { return path.empty() ? path : fs::absolute(path); }

fs::path default_cache_dir() {
  if (const char* cache = variable("XDG_CACHE_HOME"); cache != nullptr && *cache == '/')
    return fs::path(cache) / "kiln";
  if (const char* home = variable("HOME")) return fs::path(home) / ".cache" / "kiln";
  return {};
}

// Unlike in PATH, an empty part is not the current directory, which could hold anyone's code.
std::vector<fs::path> split_path(const char* list) {
  std::vector<fs::path> paths;
  std::istringstream parts(list);
  for (std::string part; std::getline(parts, part, ':');) {
    if (!part.empty()) paths.push_back(pinned(part));
  }
  return paths;
}

}  // namespace

std::uint64_t parse_bytes(std::string_view name, std::string_view text) {
  constexpr auto kUnits = std::to_array<std::string_view>({"", "K", "M", "G"});
  std::uint64_t count = 0;
  const auto number = std::from_chars(text.data(), text.data() + text.size(), count);
  const auto unit = std::ranges::find(kUnits, text.substr(number.ptr - text.data()));
  const auto shift = 10 * (unit - kUnits.begin());
  if (number.ec != std::errc() || unit == kUnits.end() ||
      count > std::numeric_limits<std::uint64_t>::max() >> shift) {
    codegen::reject_value(name, text, "a number of bytes, such as 1048576, 512M or 2G");
  }
  return count << shift;
}

Options Options::resolve_operators(const kiln_runtime_options& given) {
  Options options;
  if (const char* accounts = given_or_variable(given.cache_trust, "KILN_CACHE_TRUST"))
    options.cache_trust = Trust(accounts);
  if (const char* list = given_or_variable(given.operator_path, "KILN_OPERATOR_PATH"))
    options.operator_path = split_path(list);
  return options;
}

Options Options::resolve(const kiln_runtime_options& given, std::string_view default_log_level) {
  Options options = resolve_operators(given);
  const char* const cache_dir = given_or_variable(given.cache_dir, "KILN_CACHE_DIR");
  options.cache_dir = pinned(cache_dir != nullptr ? cache_dir : default_cache_dir());
  options.is_home_cache = cache_dir == nullptr;
  options.lacks_home = cache_dir == nullptr && options.cache_dir.empty();
  if (const char* list = given_or_variable(given.cache_path, "KILN_CACHE_PATH"))
    options.cache_path = split_path(list);
  if (given.cache_max_bytes != 0) {
    options.cache_max_bytes = given.cache_max_bytes;
  } else if (const char* bytes = variable("KILN_CACHE_MAX_BYTES")) {
    options.cache_max_bytes = parse_bytes("KILN_CACHE_MAX_BYTES", bytes);
    // People take 0 for "no limit" as often as for "nothing", and one of those empties a cache.
    if (options.cache_max_bytes == 0)
      codegen::reject_value("KILN_CACHE_MAX_BYTES", bytes, "above 0");
  }
  if (const char* jit = given_or_variable(given.jit, "KILN_JIT"))
    codegen::parse("jit (KILN_JIT)", jit, options.jit);
  if (const char* gemm = given_or_variable(given.gemm, "KILN_GEMM"))
    codegen::parse("gemm (KILN_GEMM)", gemm, options.gemm);
  if (const char* record = given_or_variable(given.record, "KILN_RECORD"))
    options.record = pinned(record);
  if (const char* tuning = given_or_variable(given.tuning, "KILN_TUNING"))
    options.tuning = pinned(tuning);

  if (given.log != nullptr) {
    options.log = [log = given.log, context = given.log_context](
                      kiln_log_level level, const char* message) { log(context, level, message); };
    default_log_level = "info";
  }
  const char* const level = given_or_variable(given.log_level, "KILN_LOG");
  options.log_level = level != nullptr ? level : default_log_level;
  return options;
}

std::vector<fs::path> Options::caches_with_tables() const {
  if (tuning) return {};
  std::vector<fs::path> caches = cache_path;
  if (!cache_dir.empty()) caches.insert(caches.begin(), cache_dir);
  return caches;
}

}  // namespace kiln::runtime
