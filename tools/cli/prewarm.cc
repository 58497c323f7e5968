#include "runtime/prewarm/prewarm.h"

#include <fmt/format.h>

#include "runtime/prewarm/profiles.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"
#include "tools/cli/progress.h"

namespace kiln::cli {

void prewarm(const PrewarmArguments& arguments) {
  const runtime::Manifest manifest = runtime::read_manifest(arguments.manifest);
  const auto profiles = runtime::profiles_of(arguments.archs, arguments.gpus);
  runtime::Runtime runtime(command_options(arguments.table));
  ProgressBar bar(arguments.json);
  const std::vector<runtime::Failure> failures = runtime::prewarm(
      runtime, manifest, profiles, arguments.jobs, [&](std::size_t done, std::size_t total) {
        if (total != 0)
          bar.show(static_cast<double>(done) / total, fmt::format("{}/{} kernels", done, total));
      });
  bar.erase();

  const kiln_counters counters = runtime.counters();
  const std::string directory = runtime::CacheDirectory(runtime.options().cache_dir).path();
  if (arguments.json) {
    nlohmann::ordered_json report = report_with(counters);
    report["cache_dir"] = directory;
    report["failures"] = json_of(failures);
    print(report);
  } else {
    fmt::print("kernels: {} compiled into {}, {} already cached\n", counters.compiled, directory,
               counters.disk_hits);
  }
  throw_if_any(failures, manifest);
}

}  // namespace kiln::cli
