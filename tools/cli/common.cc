#include "tools/cli/common.h"

#include <fmt/format.h>

namespace kiln::cli {

runtime::Options command_options(const std::string& table) {
  kiln_runtime_options given{};
  if (!table.empty()) given.tuning = table.c_str();
  runtime::Options options = runtime::Options::resolve(given, /*default_log_level=*/"warn");
  if (options.jit == runtime::Jit::kBackground) options.jit = runtime::Jit::kOn;
  return options;
}

runtime::Executor& open_device(runtime::Runtime& runtime, std::string_view name) {
  constexpr std::string_view kNumbered = "cuda:";
  if (name == "auto") {
    try {
      return open_device(runtime, "cuda");
    } catch (const runtime::Error& error) {
      if (error.status() != KILN_UNAVAILABLE) throw;
      return open_device(runtime, "host");
    }
  }
  if (name == "host" || name == "cpu") return runtime.executor({kDLCPU, 0}, nullptr);
  int ordinal = 0;
  if (name.starts_with(kNumbered)) {
    codegen::parse("the number of the GPU", name.substr(kNumbered.size()), ordinal);
  } else if (name != "cuda") {
    codegen::reject_value("--device", name, "auto, host, cuda or cuda:N");
  }
  return runtime.executor({kDLCUDA, ordinal}, nullptr);
}

std::string device_name(DLDevice device) {
  return device.device_type == kDLCPU ? "host" : fmt::format("cuda:{}", device.device_id);
}

codegen::Settings parse_assignments(const std::vector<std::string>& assignments) {
  codegen::Settings settings;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string::npos) codegen::reject_value("--config", assignment, "NAME=VALUE");
    settings[assignment.substr(0, equals)] = assignment.substr(equals + 1);
  }
  return settings;
}

nlohmann::ordered_json report_with(const kiln_counters& counters) {
  return {{"compiled", counters.compiled}, {"disk_hits", counters.disk_hits}};
}

nlohmann::ordered_json json_of(std::span<const runtime::Failure> failures) {
  nlohmann::ordered_json list = nlohmann::ordered_json::array();
  for (const runtime::Failure& failure : failures)
    list.push_back({{"line", failure.line}, {"arch", failure.arch}, {"message", failure.message}});
  return list;
}

void print(const nlohmann::ordered_json& report) {
  // A path need not be UTF-8.
  fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

}  // namespace kiln::cli
