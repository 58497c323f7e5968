#include <stdexcept>
#include <string>

#include "runtime/prewarm/manifest.h"
#include "runtime/tuning/table_format.h"
#include "runtime/tuning/tuning.h"
#include "tests/fuzz/fuzz.h"

using namespace kiln;

void fuzz(std::string_view input) {
  runtime::TuningTable table;
  try {
    table = runtime::parse_table(input);
  } catch (const std::invalid_argument&) {
    return;
  }
  const std::string text = runtime::format_table(table);
  require(runtime::format_table(runtime::parse_table(text)) == text);
  require(runtime::parse_table_without_trials(text).size() == table.size());

  // No input would guess a problem's version, so each entry is made current for each of these.
  static const runtime::Manifest manifest = runtime::read_manifest(R"(
      {"op": "cross_entropy", "classes": 32000, "rows": 4096, "grad": true}
      {"op": "linear_cross_entropy", "classes": 900, "features": 64, "rows": 4096, "grad": true}
      {"op": "jagged_sum", "width": 8})");
  static const runtime::Log log("off");
  if (table.empty()) return;
  runtime::TuningEntry entry = table[input.size() % table.size()];
  for (const runtime::Manifest::Item& item : manifest.items) {
    const codegen::AnyProblem problem = item.problem.parts().front();
    entry.problem = problem.key();
    entry.kernels = runtime::version_of(problem, entry.gpu.profile);
    runtime::Tuning tuning(log);
    tuning.add("input", {entry});
    for (const runtime::TuningEntry* used : tuning.consult(problem, entry.gpu))
      require(!problem.plan(used->gpu.profile, used->config).launches.empty());
  }
}
