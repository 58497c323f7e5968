// The kiln command: its command line, help and exit status.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>

#include "runtime/ops/registry.h"
#include "tools/cli/commands.h"

namespace kiln::cli {
namespace {

using runtime::Operator;

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

constexpr const char* kJsonHelp = "Print one JSON object instead of text";

std::string option_name(std::string field) {
  std::ranges::replace(field, '_', '-');
  return "--" + field;
}

// An option for each field. With `lists`, a flag too can take a value, such as "false,true".
void add_fields(CLI::App& command, const std::vector<codegen::Field>& fields,
                codegen::Settings& settings, const std::string& group, bool lists) {
  for (const codegen::Field& field : fields) {
    const auto store = [&settings, name = field.name](const CLI::results_t& values) {
      settings[name] = values.back().empty() ? "true" : values.back();
      return true;
    };
    CLI::Option* option =
        command.add_option(option_name(field.name), store, field.help)->group(group);
    if (field.is_flag) {
      option->expected(0, lists ? 1 : 0)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    } else {
      option->type_name(field.text.empty() || field.text == "0"
                            ? "VALUE"
                            : fmt::format("VALUE (default {})", field.text));
    }
  }
}

// Each operator is a subcommand, so that each has its own options and help.
template <class Configure>
void add_operators(CLI::App& command, const Configure& configure) {
  for (const Operator* op : runtime::listed_operators()) {
    configure(*op, *command.add_subcommand(std::string(op->name()), std::string(op->summary()))
                        ->group("Operators"));
  }
}

void add_run(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("run", "Run an operator on the tensors in a safetensors file")
           ->require_subcommand(1);
  command.footer(
      "Example:\n  kiln run cross_entropy in.safetensors -o out.safetensors --grad "
      "--label-smoothing 0.1");
  add_operators(command, [](const Operator& op, CLI::App& app) {
    const auto arguments = std::make_shared<RunArguments>();
    app.add_option("input", arguments->input, "The safetensors file to read")
        ->required()
        ->type_name("FILE");
    app.add_option("-o,--output", arguments->output, "The file to write, whole or not at all")
        ->required()
        ->type_name("FILE");
    app.add_option("--device", arguments->device,
                   "auto (a GPU if there is one), host, cuda or cuda:N")
        ->type_name("DEVICE");
    app.add_flag("--json", arguments->json, kJsonHelp);
    add_fields(app, op.option_fields(), arguments->options, "Options of the operator",
               /*lists=*/false);
    app.footer(fmt::format("Tensors read, if the file has them:\n  {}",
                           fmt::join(op.input_names(), ", ")));
    app.callback([&op, arguments] { run(op, *arguments); });
  });
}

void add_emit(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand(
              "emit",
              "Print the source of a problem's kernels, with their registers and shared memory")
           ->require_subcommand(1);
  command.footer(
      "It needs no GPU. Example:\n  kiln emit cross_entropy --classes 128256 --dtype bf16 --grad "
      "--arch sm_80");
  add_operators(command, [](const Operator& op, CLI::App& app) {
    const auto arguments = std::make_shared<EmitArguments>();
    app.add_option("--arch", arguments->arch,
                   fmt::format("One of {}, or a later minor version such as sm_103",
                               fmt::join(codegen::known_archs(), ", ")))
        ->type_name("ARCH (default sm_90a)");
    app.add_flag("--ptx", arguments->ptx, "Print PTX instead of the source");
    app.add_option(
           "--config", arguments->config,
           "Override one of the planner's choices, which the first line of the output lists")
        ->type_name("NAME=VALUE");
    add_fields(app, op.problem_fields(), arguments->problem, "Fields of the problem",
               /*lists=*/true);
    app.callback([&op, arguments] { emit(op, *arguments); });
  });
}

void add_bench(CLI::App& app) {
  const auto arguments = std::make_shared<BenchArguments>();
  CLI::App& command =
      *app.add_subcommand("bench",
                          "Time the runtime and the operators on a GPU, each beside its baseline")
           ->require_subcommand(0, 1);
  command.footer(
      "With no operator it times everything, and with no fields the operator's standard problems.\n"
      "A comma-separated list stands for each of its values. Example:\n"
      "  kiln bench cross_entropy --rows 4096 --classes 32000,128256 --grad --config "
      "cluster=4,8\n");
  command.add_option("--device", arguments->device, "cuda or cuda:N")->type_name("DEVICE");
  command.add_flag("--json", arguments->json, kJsonHelp);
  command.add_subcommand("runtime", "What a first and a warm call cost the host")
      ->fallthrough()
      ->callback([arguments] { arguments->runtime_costs = true; });
  add_operators(command, [&](const Operator& op, CLI::App& app) {
    app.add_flag("--graph", arguments->from_graph,
                 "Replay from a graph, beside a graph of one empty kernel");
    app.add_option("--config", arguments->config,
                   "Override one of the planner's choices, which `kiln emit` lists")
        ->type_name("NAME=VALUE");
    add_fields(app, op.problem_fields(), arguments->problem, "Fields of the problem",
               /*lists=*/true);
    app.fallthrough()->callback([&op, arguments] { arguments->operators = {&op}; });
  });
  command.callback([arguments, &command] {
    if (command.get_subcommands().empty()) {
      arguments->runtime_costs = true;
      arguments->operators = runtime::listed_operators();
    }
    bench(*arguments);
  });
}

void add_manifest(CLI::App& command, std::string& manifest) {
  command.add_option("manifest", manifest, "A file of JSON Lines, or the JSON itself")
      ->required()
      ->type_name("MANIFEST");
}

void add_table(CLI::App& command, std::string& table) {
  command
      .add_option("--table", table, "The tuning table (default: KILN_TUNING, or the cache's own)")
      ->check([](const std::string& name) { return name.empty() ? "it must name a file" : ""; })
      ->type_name("FILE");
}

void add_targets(CLI::App& command, std::vector<std::string>& archs,
                 std::vector<std::string>& gpus) {
  command
      .add_option("--arch", archs,
                  fmt::format("Any of {}, or a later minor version such as sm_103",
                              fmt::join(codegen::known_archs(), ", ")))
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("ARCH");
  command.add_option("--gpu", gpus, "What `kiln info --json` printed on a GPU machine")
      ->allow_extra_args(false)
      ->type_name("PROFILE");
}

void add_prewarm(CLI::App& app) {
  const auto arguments = std::make_shared<PrewarmArguments>();
  CLI::App& command =
      *app.add_subcommand("prewarm", "Compile the kernels of a manifest into the cache");
  command.footer(
      "It needs no GPU. KILN_CACHE_DIR says where the kernels go, and a program that is run with\n"
      "KILN_RECORD=FILE writes its own manifest. Examples:\n"
      "  kiln prewarm manifest.jsonl --arch sm_80,sm_90a\n"
      "  kiln prewarm '{\"op\": \"cross_entropy\", \"classes\": 32000}' --gpu h100.json");
  add_manifest(command, arguments->manifest);
  add_targets(command, arguments->archs, arguments->gpus);
  command
      .add_option("-j,--jobs", arguments->jobs, "Kernels compiled at once (default: one a core)")
      ->check(CLI::Range(0, 1024).description(""))
      ->type_name("N");
  add_table(command, arguments->table);
  command.add_flag("--json", arguments->json, kJsonHelp);
  command.callback([arguments] { prewarm(*arguments); });
}

void add_check(CLI::App& app) {
  const auto arguments = std::make_shared<CheckArguments>();
  CLI::App& command =
      *app.add_subcommand("check", "Fail unless a folder serves a manifest with the JIT off");
  command.footer(
      "It needs no GPU and no NVRTC. Example:\n"
      "  kiln check /opt/kernels manifest.jsonl --gpu h100.json");
  command.add_option("folder", arguments->folder, "A prewarmed cache")
      ->required()
      ->type_name("FOLDER");
  add_manifest(command, arguments->manifest);
  add_targets(command, arguments->archs, arguments->gpus);
  command.add_flag("--strict", arguments->strict,
                   "Fail also if a fallback would serve, or tuning is not in effect");
  command.add_flag("--json", arguments->json, kJsonHelp);
  command.callback([arguments] { check(*arguments); });
}

void add_tune(CLI::App& app) {
  const auto arguments = std::make_shared<TuneArguments>();
  CLI::App& command =
      *app.add_subcommand("tune", "Find the fastest configuration for each problem of a manifest");
  command.footer(
      "It goes on from what the table holds, so it can be interrupted and run again. Example:\n"
      "  kiln tune manifest.jsonl --budget 600 --report tuning.html");
  add_manifest(command, arguments->manifest);
  command.add_option("--device", arguments->device, "cuda (the default), cuda:N, host or auto")
      ->type_name("DEVICE");
  add_table(command, arguments->table);
  command.add_option("--budget", arguments->budget, "Stop after about this long")
      ->type_name("SECONDS");
  command
      .add_option("--timeout", arguments->timeout, "When a candidate counts as hung (default 60)")
      ->type_name("SECONDS");
  command.add_option("--shard", arguments->shard, "Take only share I of N, counted from 1")
      ->type_name("I/N");
  command.add_option("--report", arguments->report, "Write the results as an HTML page")
      ->type_name("FILE");
  command
      .add_option("-j,--jobs", arguments->jobs,
                  "Kernels compiled at once (default: one for each core but one)")
      ->check(CLI::Range(0, 1024).description(""))
      ->type_name("N");
  command.add_flag("--json", arguments->json, kJsonHelp);
  command.add_flag("--events", arguments->events)->group("");
  command.callback([arguments] { tune(*arguments); });

  app.add_subcommand("tune-worker")
      ->group("")
      ->callback([arguments] { tune_worker(arguments->device); })
      ->add_option("--device", arguments->device);
}

void add_merge(CLI::App& app) {
  const auto arguments = std::make_shared<MergeArguments>();
  CLI::App& command = *app.add_subcommand("merge", "Add the entries of tuning tables to one table");
  command.footer("It needs no GPU. Example:\n  kiln merge shard-*.json --table tuning.json");
  command.add_option("inputs", arguments->inputs, "The tables to read")->type_name("FILE");
  add_table(command, arguments->table);
  command.add_option("--report", arguments->report, "Write the whole table as an HTML page")
      ->type_name("FILE");
  command.add_flag("--winners", arguments->winners,
                   "Add only the winners that this release can use, without their trials");
  command.add_flag("--json", arguments->json, kJsonHelp);
  command.callback([arguments] { merge(*arguments); });
}

void add_explain(CLI::App& app) {
  const auto arguments = std::make_shared<ExplainArguments>();
  CLI::App& command =
      *app.add_subcommand("explain", "Say which configuration each problem gets, and why");
  command.footer(
      "Example:\n  kiln explain '{\"op\": \"cross_entropy\", \"classes\": 32000, \"rows\": 4096}'");
  add_manifest(command, arguments->manifest);
  CLI::Option* device = command
                            .add_option("--device", arguments->device,
                                        "auto (a GPU if there is one), host, cuda or cuda:N")
                            ->type_name("DEVICE");
  command.add_option("--gpu", arguments->gpus, "What `kiln info --json` printed on a GPU machine")
      ->allow_extra_args(false)
      ->excludes(device)
      ->type_name("PROFILE");
  add_table(command, arguments->table);
  command.add_flag("--json", arguments->json, kJsonHelp);
  command.callback([arguments] { explain(*arguments); });
}

void add_cache(CLI::App& app) {
  const auto arguments = std::make_shared<CacheArguments>();
  CLI::App& command =
      *app.add_subcommand("cache", "Inspect the cache, or make it smaller")->require_subcommand(1);
  command.footer(
      "ls and verify read KILN_CACHE_PATH and KILN_CACHE_DIR; prune and clear change only the\n"
      "latter. Files that Kiln did not make are never touched.");
  const auto add = [&](const char* name, void (*action)(const CacheArguments&), const char* help) {
    CLI::App* subcommand = command.add_subcommand(name, help);
    subcommand->add_flag("--json", arguments->json, kJsonHelp);
    return subcommand->callback([action, arguments] { action(*arguments); });
  };
  add("ls", cache_ls, "List the entries, least recently used first");
  add("verify", cache_verify, "List the entries that cannot be used, and fail if there are any");
  add("prune", cache_prune, "Remove damaged entries, then the least recently used down to the cap")
      ->add_option("--max-bytes", arguments->max_bytes, "Such as 512M (default: the cache's cap)")
      ->type_name("SIZE");
  add("clear", cache_clear, "Remove every entry");
}

void add_info(CLI::App& app) {
  CLI::App& command =
      *app.add_subcommand("info", "Describe this machine's compilers, devices and cache");
  command.footer("The output of --json is also a GPU profile, for `kiln prewarm --gpu`.");
  const CLI::Option* json = command.add_flag("--json", kJsonHelp);
  command.callback([json] { info(json->count() > 0); });
}

// CLI11 would call a mistyped command or operator a missing one.
void check_subcommands(const CLI::App& app, std::span<const std::string> words,
                       std::string_view kind) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  if (names.empty() || words.empty() || words[0].starts_with('-')) return;
  if (std::ranges::find(names, words[0]) == names.end()) {
    // It may be one whose declaration has a fault, which this reports.
    if (kind == "operator") runtime::find_operator(words[0]);
    codegen::reject_unknown(kind, words[0], names);
  }
  check_subcommands(*app.get_subcommand(words[0]), words.subspan(1),
                    words[0] == "cache" ? "command" : "operator");
}

// Every option can be written "--name value", so a flag may be followed by true or false.
std::vector<std::string> join_truth_values(std::span<char*> given) {
  std::vector<std::string> words;
  for (const std::string_view word : given) {
    const bool follows_option = !words.empty() && words.back().starts_with("--") &&
                                words.back().find('=') == std::string::npos;
    if (follows_option && (word == "true" || word == "false")) {
      words.back() += fmt::format("={}", word);
    } else {
      words.emplace_back(word);
    }
  }
  return words;
}

int fail(int status, std::string_view message) {
  fmt::print(stderr, "kiln: error: {}\n", message);
  return status;
}

int main(std::span<char*> given) {
  CLI::App app("Kiln generates GPU kernels on demand, and caches them.", "kiln");
  app.get_formatter()->column_width(40);
  app.set_version_flag("--version", kiln_version());
  app.require_subcommand(1);
  app.footer(
      "`kiln COMMAND --help` and `kiln COMMAND OPERATOR --help` say more.\n"
      "The exit status is 0, 2 for bad input or usage, and 1 for any other failure.\n"
      "KILN_CACHE_DIR moves the cache, and KILN_LOG=info shows each compilation.");
  try {
    add_run(app);
    add_emit(app);
    add_prewarm(app);
    add_check(app);
    add_tune(app);
    add_merge(app);
    add_explain(app);
    add_bench(app);
    add_cache(app);
    add_info(app);
    const std::vector<std::string> words = join_truth_values(given);
    check_subcommands(app, words, "command");
    app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return fail(kBadInput, fmt::format("{}\nAdd --help to see the usage.", error.what()));
  } catch (const std::invalid_argument& error) {
    return fail(kBadInput, error.what());
  } catch (const std::exception& error) {
    return fail(kFailed, error.what());
  }
  return std::fflush(stdout) == 0 ? 0 : fail(kFailed, "cannot write to standard output");
}

}  // namespace
}  // namespace kiln::cli

int main(int count, char** words) { return kiln::cli::main(std::span(words, count).subspan(1)); }
