#pragma once

#include <memory>
#include <string_view>

namespace spdlog {
class logger;  // NOLINT(readability-identifier-naming)
}

namespace kiln::runtime {

// A runtime's own logger, on standard error. It is never put in spdlog's registry.
class Log {
 public:
  // Throws if `level` is not debug, info, warn, error or off.
  explicit Log(std::string_view level);

  void debug(std::string_view message) const;
  void info(std::string_view message) const;
  void warn(std::string_view message) const;

 private:
  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace kiln::runtime
