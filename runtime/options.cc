#include "runtime/options.h"

#include <cstdlib>

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

// An empty variable counts as unset, as `NAME= command` is meant to.
const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : nullptr;
}

fs::path cache_dir_from_environment() {
  if (const char* directory = variable("KILN_CACHE_DIR")) return directory;
  if (const char* cache = variable("XDG_CACHE_HOME"); cache != nullptr && *cache == '/')
    return fs::path(cache) / "kiln";
  if (const char* home = variable("HOME")) return fs::path(home) / ".cache" / "kiln";
  return {};
}

}  // namespace

Options Options::resolve(const kiln_runtime_options& given) {
  Options options;
  options.cache_dir = given.cache_dir != nullptr ? given.cache_dir : cache_dir_from_environment();
  // The process may change its directory later.
  if (!options.cache_dir.empty()) options.cache_dir = fs::absolute(options.cache_dir);
  if (const char* level = given.log_level != nullptr ? given.log_level : variable("KILN_LOG")) {
    options.log_level = level;
  }
  return options;
}

}  // namespace kiln::runtime
