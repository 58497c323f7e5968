#include "runtime/prewarm/manifest.h"

#include <algorithm>
#include <utility>

#include "codegen/row_bucket.h"
#include "runtime/core/public_call.h"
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

Settings first_combination(const Choices& fields) {
  Settings first;
  for (const auto& [name, values] : fields) first[name] = values.front();
  return first;
}

void take_version(Choices& record) {
  for (const std::string& version : record["version"])
    check_version(version, codegen::kManifestVersion);
  record.erase("version");
}

// A binding may leave out an option whose value has no effect, as kiln.torch does with a
// label_smoothing of 0, where a C program would pass it.
void add_absent_options(const Operator& op, Choices& record) {
  for (const codegen::Field& field : op.problem_fields()) {
    const auto given = record.find(field.name);
    if (!field.is_option || given == record.end()) continue;
    std::vector<std::string>& values = given->second;
    const bool may_have_no_effect = std::ranges::any_of(values, [](const std::string& value) {
      return value == "0" || value == "0.0" || value == "1" || value == "1.0";
    });
    if (may_have_no_effect && std::ranges::count(values, "false") == 0)
      values.emplace_back("false");
  }
}

// The line's own row count takes the place of the top of its bucket.
void take_typical_rows(Choices& fields) {
  const auto typical = fields.extract(kTypicalRows);
  codegen::require(typical.mapped().size() == 1, "typical_rows must be one number");
  codegen::RowBucket bucket;
  parse(kTypicalRows, typical.mapped()[0], bucket);
  for (const int size : codegen::RowBucket::kSizes) {
    const bool is_typical = size == bucket.size() && typical.mapped()[0] != "0";
    fields["rows"].push_back(is_typical ? typical.mapped()[0] : std::to_string(size));
  }
}

// One operator's share of a line.
struct Request {
  int line;
  const Operator* op;
  Choices fields;
  Choices open_buckets;  // Those whose last has no size of the line's own.
};

Request request_for(int line, const Operator& op, Choices fields) {
  Request request{line, &op, std::move(fields), op.buckets()};
  std::erase_if(request.open_buckets,
                [&](const auto& bucket) { return request.fields.contains(bucket.first); });
  if (request.open_buckets.contains("rows") && request.fields.contains(kTypicalRows)) {
    const bool is_last = request.fields.at(kTypicalRows)[0] == request.open_buckets["rows"].back();
    take_typical_rows(request.fields);
    if (is_last) request.open_buckets.erase("rows");
  }
  request.fields.insert(request.open_buckets.begin(), request.open_buckets.end());
  // One combination shows any field that is unknown, before all are made.
  op.problem(first_combination(request.fields));
  return request;
}

void add_requests(int line, Choices record, const Catalog& catalog, Budget& budget,
                  std::vector<Request>& requests) {
  const auto names = record.extract("op");
  if (!names)
    reject(R"(there is no "op", which must name an operator such as "{}")",
           all_operators()[0]->name());
  for (const std::string& name : names.mapped()) {
    const Settings first = first_combination(record);
    const Operator& op = find_operator(name, first, catalog);
    Choices fields = record;
    add_absent_options(op, fields);
    const std::size_t combinations = budget.spend_combinations(fields);
    on_behalf_of(op.name(), [&] {
      requests.push_back(request_for(line, op, fields));
      budget.spend_bytes(fields, combinations);
    });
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

Manifest parse_manifest(const Document& document, const Catalog& catalog) {
  Manifest manifest{document.name, {}};
  Budget budget;
  try {
    // Expanding a line can take seconds, so every line is checked first.
    std::vector<Request> requests;
    for_each_record(document.text, [&](int line, Choices record) {
      take_version(record);
      add_requests(line, std::move(record), catalog, budget, requests);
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

Manifest read_manifest(const std::string& source, const Catalog& catalog) {
  return parse_manifest(read_document("manifest", source), catalog);
}

}  // namespace kiln::runtime
