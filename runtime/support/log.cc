#include "runtime/support/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <utility>

#include "codegen/fields.h"

namespace kiln::runtime {
namespace {

static_assert(KILN_LOG_DEBUG == SPDLOG_LEVEL_DEBUG && KILN_LOG_INFO == SPDLOG_LEVEL_INFO &&
              KILN_LOG_WARN == SPDLOG_LEVEL_WARN);

class CallbackSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit CallbackSink(Log::Callback callback) : callback_(std::move(callback)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string text(message.payload.data(), message.payload.size());
    callback_(static_cast<kiln_log_level>(message.level), text.c_str());
  }
  void flush_() override {}

  Log::Callback callback_;
};

spdlog::sink_ptr sink_for(Log::Callback callback) {
  if (callback) return std::make_shared<CallbackSink>(std::move(callback));
  return std::make_shared<spdlog::sinks::stderr_sink_mt>();
}

}  // namespace

Log::Log(std::string_view level, Callback callback)
    : logger_(std::make_shared<spdlog::logger>("kiln", sink_for(std::move(callback)))) {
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

void Log::warn_once(const std::string& topic, std::string_view message) const {
  const std::scoped_lock lock(mutex_);
  if (topics_.insert(topic).second) warn(message);
}

}  // namespace kiln::runtime
