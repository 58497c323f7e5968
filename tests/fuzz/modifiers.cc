// The input is a score_mod, and after an @ a mask_mod.
#include <stdexcept>
#include <string>

#include "codegen/ops/jagged_attention/problem.h"
#include "tests/fuzz/fuzz.h"

using namespace kiln::codegen;

void fuzz(std::string_view input) {
  const std::size_t divide = input.find('@');
  AttentionProblem problem{
      {.backward = true},
      std::string(input.substr(0, divide)),
      divide == std::string_view::npos ? "" : std::string(input.substr(divide + 1)),
      "t:fp16:grad s:fp32:grad i:int32 n:int64 b:bool"};
  try {
    problem = problem.canonical();
  } catch (const std::invalid_argument&) {
    return;
  }
  // What is accepted needs no escapes in a manifest, and has a plan.
  require((problem.score_mod + problem.mask_mod).find_first_of("\"\\\n") == std::string::npos);
  for (const Launch& launch : problem.plan(profile_for_arch("sm_90a"), {}).launches)
    require(!emit_source(launch.kernel).empty());
}
