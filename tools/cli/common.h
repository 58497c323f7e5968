// What several commands share.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/fields.h"
#include "runtime/core/runtime.h"
#include "runtime/prewarm/failures.h"

namespace kiln::cli {

// The environment's, except that a command shows warnings and waits for its kernels. `table`
// takes the place of KILN_TUNING, unless it is empty.
runtime::Options command_options(const std::string& table = "");

// "auto" is the first GPU if there is a usable one, and otherwise the host.
runtime::Executor& open_device(runtime::Runtime& runtime, std::string_view name);

// As --device spells it.
std::string device_name(DLDevice device);

// From NAME=VALUE arguments.
codegen::Settings parse_assignments(const std::vector<std::string>& assignments);

// The object that --json prints, with the members that every command has.
nlohmann::ordered_json report_with(const kiln_counters& counters);
nlohmann::ordered_json json_of(std::span<const runtime::Failure> failures);
void print(const nlohmann::ordered_json& report);

}  // namespace kiln::cli
