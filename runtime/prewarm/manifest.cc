#include "runtime/prewarm/manifest.h"

#include <functional>
#include <utility>

#include "runtime/ops/reject.h"
#include "runtime/prewarm/json_records.h"
#include "runtime/registry/operator.h"

namespace kiln::runtime {
namespace {

using codegen::Choices;
using codegen::Settings;

void for_each_combination(const Choices& choices, const std::function<void(const Settings&)>& use) {
  std::size_t count = 1;
  for (const auto& [name, values] : choices) count *= values.size();
  Settings settings;
  for (std::size_t combination = 0; combination < count; ++combination) {
    std::size_t digits = combination;
    for (const auto& [name, values] : choices) {
      settings[name] = values[digits % values.size()];
      digits /= values.size();
    }
    use(settings);
  }
}

// Counts before anything is expanded.
void spend(std::size_t& budget, const Choices& record) {
  std::size_t count = 1;
  for (const auto& [name, values] : record) {
    count *= values.size();
    if (count > budget) {
      reject("the manifest expands to more than the limit of {} combinations; split it",
             kMaxCombinations);
    }
  }
  budget -= count;
}

void take_version(Choices& record) {
  for (const std::string& version : record["version"])
    check_version(version, codegen::kManifestVersion);
  record.erase("version");
}

void add_items(int line, Choices record, std::vector<Manifest::Item>& items) {
  const auto names = record.extract("op");
  if (!names)
    reject(R"(there is no "op", which must name an operator such as "{}")",
           all_operators()[0]->name());
  for (const std::string& name : names.mapped()) {
    const Operator& op = find_operator(name);
    Choices fields = record;
    fields.merge(op.buckets());
    on_behalf_of(op.name(), [&] {
      for_each_combination(
          fields, [&](const Settings& settings) { items.push_back({line, op.problem(settings)}); });
    });
  }
}

}  // namespace

Manifest parse_manifest(const Document& document) {
  Manifest manifest{document.name, {}};
  std::size_t budget = kMaxCombinations;
  try {
    for_each_record(document.text, [&](int line, Choices record) {
      take_version(record);
      spend(budget, record);
      add_items(line, std::move(record), manifest.items);
    });
  } catch (const std::invalid_argument& fault) {
    reject("{}, {}", document.name, fault.what());
  }
  if (manifest.items.empty()) reject("{} has no entries", document.name);
  return manifest;
}

Manifest read_manifest(const std::string& source) {
  return parse_manifest(read_document("manifest", source));
}

}  // namespace kiln::runtime
