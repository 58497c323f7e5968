#include "runtime/prewarm/check.h"

#include <fmt/format.h>

#include "runtime/prewarm/profiles.h"
#include "runtime/support/reject.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace kiln::cli {

void check(const CheckArguments& arguments) {
  if (std::error_code absent; !std::filesystem::is_directory(arguments.folder, absent))
    runtime::reject("{} is not a directory", arguments.folder.string());
  const runtime::Manifest manifest = runtime::read_manifest(arguments.manifest);
  const auto models = runtime::profiles_of(arguments.archs, arguments.gpus);
  // The folder alone, as a server that has nothing else would see it.
  runtime::Options options = command_options();
  options.cache_dir.clear();
  options.cache_path = {std::filesystem::absolute(arguments.folder)};
  options.log_level = "off";
  runtime::Runtime runtime(options);
  const auto [misses, notes] = runtime::check(runtime, manifest, models);

  if (arguments.json) {
    nlohmann::ordered_json report = report_with({});
    report.update({{"failures", json_of(misses)}, {"notes", notes}});
    print(report);
  } else {
    for (const std::string& note : notes) fmt::print(stderr, "kiln: warning: {}\n", note);
    if (misses.empty()) fmt::print("{} serves {}\n", arguments.folder.string(), manifest.name);
  }
  throw_if_any(misses, manifest);
  if (arguments.strict && !notes.empty())
    throw std::runtime_error("with --strict, every call must get its best plan");
}

}  // namespace kiln::cli
