#include "codegen/custom/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "codegen/custom/source.h"

namespace kiln::codegen::custom {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kLargestCluster = 16;

// The most candidates that the tuner tries in every combination.
constexpr std::size_t kMaxGroup = 256;

std::vector<std::string> texts_of(const std::vector<std::int64_t>& numbers) {
  std::vector<std::string> texts(numbers.size());
  std::ranges::transform(numbers, texts.begin(), [](std::int64_t n) { return text_of(n); });
  return texts;
}

// Gives each constant its value, and the plan its choices.
void choose(const Declaration& declaration, const Settings& config, Values& values, Plan& plan) {
  std::vector<std::string> names;
  std::size_t group = kMaxGroup;
  for (const Constant& constant : declaration.constants) {
    const Symbol& symbol = declaration.symbols[constant.symbol];
    std::int64_t& value = values[constant.symbol] = constant.value(values);
    if (constant.choices.empty()) continue;
    const std::vector<std::string> choices = texts_of(constant.choices);
    const auto given = config.find(symbol.name);
    if (given != config.end() && given->second != text_of(value)) {
      const std::vector<std::string_view> views(choices.begin(), choices.end());
      value = constant.choices[parse_choice(symbol.name, given->second, views)];
    }
    plan.config.push_back({symbol.name, symbol.help, text_of(value), false});
    names.push_back(symbol.name);
    group *= choices.size();
    if (group > kMaxGroup || plan.space.empty()) {
      plan.space.emplace_back();
      group = choices.size();
    }
    plan.space.back()[symbol.name] = choices;
  }
  for (const auto& [name, text] : config) {
    if (std::ranges::count(names, name) == 0) reject_unknown("choice", name, names);
  }
}

}  // namespace

Problem Problem::fallback() const {
  Problem anywhere = *this;
  anywhere.values[kAligned] = 0;
  return anywhere;
}

Plan Problem::plan(const DeviceProfile& profile, const Settings& config) const {
  const Declaration& op = *declaration;
  Values known = values;
  known[kMultiprocessors] = profile.multiprocessors;
  known[kMaxCluster] = profile.max_cluster;
  known[kMaxSharedBytes] = profile.shared_bytes_per_block;
  Plan plan;
  choose(op, config, known, plan);
  op.check_constraints(known, op.per_call);

  Launch& launch = plan.launches.emplace_back();
  KernelSpec& kernel = launch.kernel;
  Dimensions block;
  for (std::size_t i = 0; i < block.size(); ++i)
    block[i] = static_cast<int>(op.within("block", op.block[i], known, 1, kMaxThreads));
  kernel.threads = block[0] * block[1] * block[2];
  if (kernel.threads > kMaxThreads)
    reject_value("block", fmt::format("{}", fmt::join(block, " x ")), "at most 1024 threads");
  if (op.shared_bytes) {
    kernel.dynamic_shared_bytes = static_cast<int>(
        op.within("shared_bytes", *op.shared_bytes, known, 0, profile.shared_bytes_per_block));
  }
  if (op.cluster) {
    // A fallback is planned with a max_cluster of 1, which a declaration need not heed.
    const bool has_clusters = profile.arch == "host" || capability_of(profile.arch) >= 90;
    kernel.cluster = static_cast<int>(
        op.within("cluster", *op.cluster, known, 1, has_clusters ? kLargestCluster : 1));
  }
  kernel.entry_point = "kiln_" + op.name;
  kernel.source = source_of(op, known, kernel, block);
  kernel.files = op.files;
  launch.grid =
      fmt::format("{} x {} x {}", op.grid[0].text(), op.grid[1].text(), op.grid[2].text());
  launch.values.assign(known.begin(), known.end());
  return plan;
}

double Call::size() const {
  double product = 1;
  for (std::size_t i = 0; i < declaration->symbols.size(); ++i) {
    if (declaration->symbols[i].kind == Symbol::Kind::kSize)
      product *= static_cast<double>(values[i]);
  }
  return product;
}

}  // namespace kiln::codegen::custom
