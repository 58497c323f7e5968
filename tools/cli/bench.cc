#include <fmt/format.h>

#include <cstdio>

#include "runtime/support/reject.h"
#include "tools/bench/operator_bench.h"
#include "tools/bench/runtime_bench.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace kiln::cli {
namespace {

using codegen::Settings;
using Json = nlohmann::ordered_json;

constexpr std::size_t kMaxCombinations = 1024;

// A comma in brackets belongs to an expression.
std::vector<std::string> items_of(const std::string& list) {
  std::vector<std::string> items(1);
  for (int depth = 0; const char c : list) {
    depth += c == '(' || c == '[' ? 1 : c == ')' || c == ']' ? -1 : 0;
    if (c == ',' && depth == 0) {
      items.emplace_back();
    } else {
      items.back().push_back(c);
    }
  }
  return items;
}

// Every way to take one item from each value's comma-separated list.
std::vector<Settings> expand_lists(const Settings& lists) {
  codegen::Choices choices;
  std::size_t count = 1;
  for (const auto& [name, list] : lists) {
    choices[name] = items_of(list);
    count *= choices[name].size();
    if (count > kMaxCombinations)
      runtime::reject("the lists make more than {} combinations", kMaxCombinations);
  }
  return codegen::combinations_of(choices);
}

std::vector<runtime::Benchmark> benchmarks_for(const runtime::Operator& op,
                                               const BenchArguments& arguments) {
  if (arguments.problem.empty()) return op.benchmarks();
  std::vector<runtime::Benchmark> chosen;
  for (const Settings& problem : expand_lists(arguments.problem))
    chosen.push_back({problem, arguments.from_graph});
  return chosen;
}

std::string text_of(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings) text += fmt::format(" {}={}", name, value);
  return text;
}

std::string compare(const bench::Measurement& result) {
  const double time = result.microseconds;
  const double baseline = result.baseline_microseconds;
  if (result.baseline == bench::Baseline::kEmptyGraph)
    return fmt::format("{:+.2f} us on an empty graph", time - baseline);
  if (result.baseline == bench::Baseline::kCopy)
    return fmt::format("{:.3f} x copy, {:.2f} TB/s", baseline / time,
                       static_cast<double>(result.bytes) / time / 1e6);
  return fmt::format("{:.3f} x cuBLAS's time, {} MiB", time / baseline,
                     result.workspace_bytes >> 20);
}

// Prints each result as it arrives, or keeps them all for one JSON object.
class Results {
 public:
  explicit Results(bool json) : json_(json) {}

  void add(const runtime::Operator& op, const runtime::Benchmark& benchmark,
           const bench::Measurement& result) {
    kept_.push_back({{"op", op.name()},
                     {"problem", benchmark.problem},
                     {"config", result.config},
                     {"bytes", result.bytes},
                     {"microseconds", result.microseconds},
                     {"workspace_bytes", result.workspace_bytes},
                     {"baseline", codegen::text_of(result.baseline)},
                     {"baseline_microseconds", result.baseline_microseconds}});
    print_line(
        result.microseconds, compare(result),
        fmt::format("{}{}{}", op.name(), text_of(benchmark.problem), text_of(result.config)));
  }

  void add(const std::vector<bench::Cost>& costs) {
    for (const bench::Cost& cost : costs) {
      Json& kept =
          kept_.emplace_back(Json{{"name", cost.name}, {"microseconds", cost.microseconds}});
      std::string comparison;
      if (const auto bare = cost.bare_microseconds) {
        kept.update({{"baseline", "bare launches"}, {"baseline_microseconds", *bare}});
        comparison = fmt::format("{:+.2f} us, {:.2f} x bare", cost.microseconds - *bare,
                                 cost.microseconds / *bare);
      }
      print_line(cost.microseconds, comparison, cost.name);
    }
  }

  const Json& kept() const { return kept_; }

 private:
  void print_line(double microseconds, std::string_view comparison, std::string_view name) const {
    if (json_) return;
    fmt::print("{:>10.2f} us  {:<31} {}\n", microseconds, comparison, name);
    std::fflush(stdout);
  }

  bool json_;
  Json kept_ = Json::array();
};

}  // namespace

void bench(const BenchArguments& arguments) {
  const std::vector<Settings> configs = expand_lists(parse_assignments(arguments.config));
  if (arguments.from_graph && arguments.problem.empty())
    runtime::reject("--graph needs the fields of a problem");
  if (!arguments.device.starts_with("cuda"))
    codegen::reject_value("--device", arguments.device, "cuda or cuda:N");
  runtime::Runtime runtime(command_options());
  const runtime::Device& device = open_device(runtime, arguments.device).device();
  if (!arguments.json) fmt::print("{} ({})\n", device_name(device.id()), device.name());

  Results results(arguments.json);
  if (arguments.runtime_costs) {
    results.add(bench::measure_first_calls(runtime, device.id()));
    results.add(bench::measure_warm_calls(runtime, device.id()));
  }
  bench::OperatorBench operators(runtime, device.id(), configs);
  for (const runtime::Operator* op : arguments.operators) {
    runtime::on_behalf_of(op->name(), [&] {
      for (const runtime::Benchmark& benchmark : benchmarks_for(*op, arguments)) {
        for (const bench::Measurement& result : operators.measure(*op, benchmark))
          results.add(*op, benchmark, result);
      }
    });
  }
  if (!arguments.json) return;
  Json report = report_with(operators.counters());
  report["device"] = device.name();
  report["results"] = results.kept();
  print(report);
}

}  // namespace kiln::cli
