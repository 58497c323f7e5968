// The C functions that take a manifest.
#include "runtime/prewarm/prewarm.h"

#include <string>
#include <vector>

#include "runtime/api/boundary.h"
#include "runtime/core/tensor.h"
#include "runtime/prewarm/profiles.h"
#include "runtime/tuning/tuning.h"

using namespace kiln::runtime;

namespace {

std::vector<std::string> strings_in(const char* const* list) {
  std::vector<std::string> strings;
  for (; list != nullptr && *list != nullptr; ++list) strings.emplace_back(*list);
  return strings;
}

}  // namespace

kiln_status kiln_prewarm(kiln_runtime* runtime, const kiln_prewarm_args* args) {
  return guarded([&] {
    const kiln_prewarm_args given = read_struct("args", &required("args", args));
    const Manifest manifest =
        read_manifest(&required("manifest", given.manifest), required("runtime", runtime).catalog);
    const auto profiles = profiles_of(strings_in(given.archs), strings_in(given.gpus));
    const auto progress = [&](std::size_t done, std::size_t total) {
      if (given.progress != nullptr) given.progress(given.progress_context, done, total);
    };
    throw_if_any(prewarm(required("runtime", runtime), manifest, profiles, given.jobs, progress),
                 manifest);
  });
}

kiln_status kiln_load(kiln_runtime* runtime, const char* manifest, DLDevice device,
                      const kiln_call* call) {
  return guarded([&] {
    const Manifest problems =
        read_manifest(&required("manifest", manifest), required("runtime", runtime).catalog);
    const Stream stream = read_struct("call", call).stream;
    Executor& executor = required("runtime", runtime).executor(canonical(device), stream);
    throw_if_any(preload(executor, problems), problems);
  });
}

kiln_status kiln_get_tuning_notes(const kiln_runtime* runtime, const char** text) {
  thread_local std::string lines;
  return guarded([&] {
    lines.clear();
    for (const std::string& note : required("runtime", runtime).tuning().notes())
      lines += note + '\n';
    required("text", text) = lines.c_str();
  });
}
