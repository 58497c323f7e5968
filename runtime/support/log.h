#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "kiln/runtime.h"

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace kiln::runtime {

// A runtime's own logger. It is never put in spdlog's registry.
class Log {
 public:
  using Callback = std::function<void(kiln_log_level, const char* message)>;

  // Messages go to `callback`, one at a time, or else to standard error. Throws if `level` is not
  // debug, info, warn, error or off.
  explicit Log(std::string_view level, Callback callback = nullptr);

  void debug(std::string_view message) const;
  void info(std::string_view message) const;
  void warn(std::string_view message) const;

  // Only the first warning on a topic is logged.
  void warn_once(const std::string& topic, std::string_view message) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> topics_;
};

}  // namespace kiln::runtime
