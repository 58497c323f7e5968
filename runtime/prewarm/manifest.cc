#include "runtime/prewarm/manifest.h"

#include <utility>

#include "runtime/ops/registry.h"
#include "runtime/support/json_records.h"
#include "runtime/support/reject.h"
#include "runtime/support/text.h"

namespace kiln::runtime {
namespace {

using codegen::Choices;
using codegen::Settings;

// What a manifest may still expand to. Each part is spent before the work that it stands for.
class Budget {
 public:
  // Returns how many there are.
  std::size_t spend_combinations(const Choices& record) {
    std::size_t count = 1;
    for (const auto& [name, values] : record) {
      count *= values.size();
      if (count > combinations_) {
        reject("the manifest expands to more than the limit of {} combinations; split it",
               kMaxCombinations);
      }
    }
    combinations_ -= count;
    return count;
  }

  // A long value is copied and parsed for each combination that it is in.
  void spend_bytes(const Choices& record, std::size_t combinations) {
    for (const auto& [name, values] : record) {
      for (const std::string& value : values) {
        const std::size_t bytes = (name.size() + value.size()) * (combinations / values.size());
        if (bytes > bytes_) {
          reject("the manifest expands to more than the limit of {} MiB; split it",
                 kMaxTextBytes >> 20);
        }
        bytes_ -= bytes;
      }
    }
  }

 private:
  std::size_t combinations_ = kMaxCombinations;
  std::size_t bytes_ = kMaxTextBytes;
};

// One combination shows any field that is unknown, before all are made.
void check_first(const Operator& op, const Choices& fields) {
  Settings first;
  for (const auto& [name, values] : fields) first[name] = values.front();
  op.problem(first);
}

void take_version(Choices& record) {
  for (const std::string& version : record["version"])
    check_version(version, codegen::kManifestVersion);
  record.erase("version");
}

// One operator's share of a line.
struct Request {
  int line;
  const Operator* op;
  Choices fields;
  Choices open_buckets;  // Those of the fields that the line leaves out.
};

void add_requests(int line, Choices record, Budget& budget, std::vector<Request>& requests) {
  const std::size_t combinations = budget.spend_combinations(record);
  const auto names = record.extract("op");
  if (!names)
    reject(R"(there is no "op", which must name an operator such as "{}")",
           all_operators()[0]->name());
  for (const std::string& name : names.mapped()) {
    const Operator& op = find_operator(name);
    Request request{line, &op, record, op.buckets()};
    std::erase_if(request.open_buckets,
                  [&](const auto& bucket) { return record.contains(bucket.first); });
    request.fields.insert(request.open_buckets.begin(), request.open_buckets.end());
    on_behalf_of(op.name(), [&] {
      check_first(op, request.fields);
      budget.spend_bytes(record, combinations / names.mapped().size());
    });
    requests.push_back(std::move(request));
  }
}

void add_items(const Request& request, std::vector<Manifest::Item>& items) {
  for (Settings& settings : codegen::combinations_of(request.fields)) {
    codegen::AnyProblem problem = request.op->problem(settings);
    for (const auto& [bucket, sizes] : request.open_buckets) {
      if (settings.at(bucket) == sizes.back()) settings.erase(bucket);
    }
    items.push_back({request.line, std::move(problem), std::move(settings)});
  }
}

}  // namespace

Manifest parse_manifest(const Document& document) {
  Manifest manifest{document.name, {}};
  Budget budget;
  try {
    // Expanding a line can take seconds, so every line is checked first.
    std::vector<Request> requests;
    for_each_record(document.text, [&](int line, Choices record) {
      take_version(record);
      add_requests(line, std::move(record), budget, requests);
    });
    for (const Request& request : requests) {
      on_behalf_of(fmt::format("line {}: {}", request.line, request.op->name()),
                   [&] { add_items(request, manifest.items); });
    }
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
