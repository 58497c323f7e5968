#include "runtime/support/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

#include "codegen/fields.h"

namespace kiln::runtime {

Log::Log(std::string_view level)
    : logger_(std::make_shared<spdlog::logger>("kiln",
                                               std::make_shared<spdlog::sinks::stderr_sink_mt>())) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"debug", "info", "warn", "warning", "error", "off"});
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::warn,  spdlog::level::err,  spdlog::level::off};
  logger_->set_level(kLevels.at(codegen::parse_choice("the log level (KILN_LOG)", level, kNames)));
  logger_->set_pattern("%n: %l: %v");
}

void Log::debug(std::string_view message) const { logger_->debug("{}", message); }
void Log::info(std::string_view message) const { logger_->info("{}", message); }
void Log::warn(std::string_view message) const { logger_->warn("{}", message); }

}  // namespace kiln::runtime
