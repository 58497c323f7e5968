// kiln_tune, which runs the command: CUDA cannot be used after a fork, nor again after a fault.
#include "kiln/tuning.h"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <optional>
#include <sstream>
#include <system_error>

#include "runtime/api/boundary.h"
#include "runtime/prewarm/manifest.h"
#include "runtime/support/files.h"
#include "runtime/support/process.h"
#include "runtime/support/shared_library.h"

using namespace kiln::runtime;

namespace {

namespace fs = std::filesystem;

// Where an installation has it, and where Bazel does.
std::string find_program() {
  std::error_code error;
  const fs::path folder =
      fs::canonical(SharedLibrary::file_of(reinterpret_cast<const void*>(&kiln_tune)), error)
          .parent_path();
  for (const char* place : {"../bin/kiln", "../tools/kiln"}) {
    if (!error && access((folder / place).c_str(), X_OK) == 0) return folder / place;
  }
  return "kiln";
}

std::vector<std::string> command_for(const kiln_tune_args& args, const fs::path& manifest) {
  std::vector<std::string> words = {args.program != nullptr ? args.program : find_program(), "tune",
                                    manifest, "--events", fmt::format("--jobs={}", args.jobs)};
  const auto add = [&](const char* name, auto value) {
    if (value != decltype(value){})
      words.insert(words.end(), {fmt::format("--{}", name), fmt::format("{}", value)});
  };
  add("device", args.device);
  add("shard", args.shard);
  add("report", args.report);
  add("budget", args.budget_seconds);
  add("timeout", args.timeout_seconds);
  return words;
}

std::string joined(const std::vector<fs::path>& paths) {
  std::string list;
  for (const fs::path& path : paths) list += path.string() + ':';
  return list;
}

std::map<std::string, std::string> variables_for(const Options& options) {
  if (options.cache_dir.empty()) reject("tuning needs a cache directory; set KILN_CACHE_DIR");
  if (options.tuning && options.tuning->empty()) reject("tuning needs a table to write to");
  return {{"KILN_CACHE_DIR", options.cache_dir},
          {"KILN_CACHE_PATH", joined(options.cache_path)},
          {"KILN_OPERATOR_PATH", joined(options.operator_path)},
          {"KILN_CACHE_MAX_BYTES", std::to_string(options.cache_max_bytes)},
          {"KILN_CACHE_TRUST", options.cache_trust.accounts()},
          {"KILN_TUNING", options.tuning.value_or("")},
          {"KILN_LOG", "off"}};
}

// Passes on the events. Returns whatever else the command prints, which is its error if it fails.
std::string follow(Process& command, const kiln_tune_args& args, const Log& log) {
  std::string rest;
  while (const std::optional<std::string> line = command.read_line()) {
    std::istringstream words(*line);
    std::string event;
    std::size_t done = 0;
    std::size_t total = 0;
    words >> event;
    if (event == "progress" && words >> done >> total) {
      if (args.progress != nullptr) args.progress(args.progress_context, done, total);
    } else if (event == "result") {
      log.info(line->substr(line->find(' ') + 1));
    } else {
      rest += (rest.empty() ? "" : "\n") + *line;
    }
  }
  constexpr std::string_view kPrefix = "kiln: error: ";
  return rest.starts_with(kPrefix) ? rest.substr(kPrefix.size()) : rest;
}

}  // namespace

kiln_status kiln_tune(const kiln_runtime_options* options, const kiln_tune_args* args) {
  return guarded([&] {
    const kiln_tune_args given = read_struct("args", &required("args", args));
    const Options resolved = Options::resolve(read_struct("options", options));
    const Log log(resolved.log_level, resolved.log);
    const Document manifest = read_document("manifest", &required("manifest", given.manifest));
    parse_manifest(manifest, Catalog(resolved));
    // A copy, as the text may be too long for a command line, and a pipe is read only once.
    const TemporaryDirectory folder;
    AtomicFile copy(folder.path() / "manifest");
    copy.write(manifest.text);
    copy.commit();

    std::optional<Process> command;
    try {
      command.emplace(command_for(given, folder.path() / "manifest"), variables_for(resolved));
    } catch (const std::system_error& error) {
      throw Error(KILN_UNAVAILABLE, fmt::format("tuning needs the kiln command: {}", error.what()));
    }
    const std::string message = follow(*command, given, log);
    const int status = command->wait();
    if (status == 2) reject("{}", message);
    if (status != 0) {
      throw Error(KILN_DEVICE_ERROR, message.empty()
                                         ? fmt::format("kiln tune ended with status {}", status)
                                         : message);
    }
  });
}
