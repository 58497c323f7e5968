#include "runtime/prewarm/manifest.h"

#include <stdexcept>
#include <string>

#include "codegen/candidates.h"
#include "tests/fuzz/fuzz.h"

using namespace kiln;

void fuzz(std::string_view input) {
  runtime::Manifest manifest;
  try {
    manifest = runtime::parse_manifest({"input", std::string(input)});
  } catch (const std::invalid_argument& refusal) {
    const std::string_view message = refusal.what();
    return require(message.starts_with("input, line ") || message == "input has no entries");
  }
  // What the reader accepts can be planned, and is recorded as a line that reads back the same.
  const codegen::AnyProblem& problem = manifest.items[input.size() % manifest.items.size()].problem;
  for (const codegen::AnyProblem& part : problem.parts()) {
    for (const codegen::Candidate& candidate :
         codegen::candidates_to_prewarm(part, codegen::profile_for_arch("sm_90a"), {})) {
      require(!candidate.plan().launches.empty());
    }
  }
  const std::string line = problem.manifest_line();
  require(runtime::parse_manifest({"line", line}).items[0].problem.manifest_line() == line);
}
