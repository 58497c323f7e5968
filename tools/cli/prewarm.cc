#include "runtime/prewarm/prewarm.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

#include "runtime/prewarm/profiles.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace kiln::cli {
namespace {

// A terminal gets one line that is redrawn. A build log gets a line for each tenth.
void show_progress(std::size_t done, std::size_t total) {
  constexpr std::size_t kWidth = 40;
  if (total == 0) return;
  const bool redraws = isatty(STDERR_FILENO) != 0;
  if (!redraws && (done == 0 || 10 * done / total == 10 * (done - 1) / total)) return;
  fmt::print(stderr, "[{:<{}}] {}/{} kernels{}", std::string(kWidth * done / total, '#'), kWidth,
             done, total, redraws && done < total ? '\r' : '\n');
}

}  // namespace

void prewarm(const PrewarmArguments& arguments) {
  const runtime::Manifest manifest = runtime::read_manifest(arguments.manifest);
  const auto profiles = runtime::profiles_of(arguments.archs, arguments.gpus);
  runtime::Runtime runtime(command_options());
  const std::vector<runtime::Failure> failures = runtime::prewarm(
      runtime, manifest, profiles, arguments.jobs, [&](std::size_t done, std::size_t total) {
        if (!arguments.json || isatty(STDERR_FILENO) != 0) show_progress(done, total);
      });

  const kiln_counters counters = runtime.counters();
  const std::string directory = runtime::CacheDirectory(runtime.options().cache_dir).path();
  if (arguments.json) {
    nlohmann::ordered_json report = report_with(counters);
    report["cache_dir"] = directory;
    report["failures"] = nlohmann::ordered_json::array();
    for (const runtime::Failure& failure : failures) {
      report["failures"].push_back(
          {{"line", failure.line}, {"arch", failure.arch}, {"message", failure.message}});
    }
    print(report);
  } else {
    fmt::print("kernels: {} compiled into {}, {} already cached\n", counters.compiled, directory,
               counters.disk_hits);
  }
  throw_if_any(failures, manifest);
}

}  // namespace kiln::cli
