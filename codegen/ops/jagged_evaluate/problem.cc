#include "codegen/ops/jagged_evaluate/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "codegen/arithmetic.h"
#include "codegen/ops/jagged_evaluate/stages.h"

namespace kiln::codegen {
namespace {

// The largest reducer's size.
constexpr int kReducerBytes = 16;
constexpr int kStaticSharedBytes = 48 * 1024;

struct EvaluateConfig {
  int threads = 256;
  int unroll = 1;
  int steps = 1;
  int whole_tiles = 4;
  int group_columns = 64;
  int resident_blocks = 1;
  bool streams = false;
  bool prefetches = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("threads", self.threads, "threads in a block");
    visit("unroll", self.unroll, "accesses to each operand that a thread has in flight");
    visit("steps", self.steps, "vectors that a thread takes from a full chunk");
    visit("whole_tiles", self.whole_tiles, "full chunks that a reduction takes as one");
    visit("prefetches", self.prefetches, "the L2 cache is asked for the next accesses");
    visit("team_columns", self.group_columns, "the most results that a block merges");
    visit("resident_blocks", self.resident_blocks,
          "blocks that must fit a multiprocessor's registers");
    visit("streams", self.streams, "the caches evict first what is not read again");
  }
};

// No fewer than the expression has.
int reductions_in(std::string_view expression) {
  return std::min(expression::max_reductions(expression), Stages::kMaxReductions);
}

// What the sizes of a plan's chunks depend on.
struct Workload {
  Workload(std::string_view expression, const Traversal& traversal, bool writes_elements)
      : traversal(traversal),
        reductions(reductions_in(expression)),
        writes_elements(writes_elements),
        gathers(expression.find('[') != std::string_view::npos) {}

  Traversal traversal;
  int reductions;
  bool writes_elements;
  bool gathers;
};

bool is_power_of_two_within(int value, int lowest, int highest) {
  return value >= lowest && value <= highest && std::has_single_bit(static_cast<unsigned>(value));
}

// The registers that one step's loads fill.
int words_per_step(const std::vector<NamedForm>& operands, int vector) {
  int words = 0;
  for (const auto& [name, form] : operands) {
    if (form.written || form.fixed || form.addressing == Addressing::kNumber) continue;
    words += ceil_div((form.splat ? 1 : vector) * size_of(form.dtype), 4);
  }
  return std::max(1, words);
}

// Each thread walks a column of wide vectors down a segment.
bool walks_down_segments(const Workload& work) {
  const Traversal& traversal = work.traversal;
  return work.reductions > 0 && traversal.scope == Scope::kSegment && traversal.vector >= 4 &&
         !traversal.folds_vector;
}

int unroll_for(const Workload& work, const Stages& stages) {
  constexpr int kWordsInFlight = 32;
  const Traversal& traversal = work.traversal;
  int most = traversal.vector >= 4 ? 4 : 8;
  if (work.reductions > 0 && work.writes_elements && traversal.scope != Scope::kRow)
    most = traversal.vector >= 4 ? 2 : 16;
  // More loads in flight finish a long segment sooner, but fewer threads then fit, which short
  // segments need. It pays if the vectors are narrow, or a large state leaves room for few anyway.
  const bool is_heavy = !work.writes_elements && stages.state_words() > 2;
  if (walks_down_segments(work) && !work.gathers && (traversal.vector == 4 || is_heavy)) most = 8;
  const int words = words_per_step(stages.operands(), traversal.vector);
  return std::clamp<int>(std::bit_floor<unsigned>(kWordsInFlight / words), 1, most);
}

// Roughly what a thread needs so as not to spill.
int registers_for(const Traversal& traversal, const Stages& stages, int unroll) {
  constexpr int kForTheWalk = 40;
  constexpr int kFreeOperations = 32;
  int registers = kForTheWalk + unroll * words_per_step(stages.operands(), traversal.vector) +
                  std::max(0, stages.operations() - kFreeOperations);
  for (const auto& [name, form] : stages.operands()) {
    const bool is_held = form.fixed && !form.written && !form.splat;
    if (is_held || form.is_table()) registers += traversal.vector;
  }
  registers += stages.state_words() * (traversal.folds_vector ? 1 : traversal.vector);
  return traversal.strided || traversal.scope == Scope::kBatch ? 2 * registers : registers;
}

// Unbounded, the compiler spends registers on values that would be cheap to work out again.
int resident_threads_for(const Workload& work, const Stages& stages, int unroll) {
  if (walks_down_segments(work) && unroll >= 8) return 512;
  const int registers = registers_for(work.traversal, stages, unroll);
  return registers <= 64 ? 1024 : registers <= 80 ? 768 : 512;
}

// Without the unrolling and the resident blocks. Starting a chunk costs a reduction several times
// what it costs a pointwise kernel, so its chunks are larger. Cutting a segment up costs a merge,
// and a second read from memory if its elements are written.
EvaluateConfig heuristic(const Workload& work, int unroll) {
  const Traversal& traversal = work.traversal;
  const bool is_wide = traversal.vector >= 4;
  if (work.reductions == 0) return {.threads = 128, .steps = is_wide ? 16 : 64};
  EvaluateConfig config{.steps = 128, .streams = true, .prefetches = is_wide};
  if (walks_down_segments(work) && (!work.writes_elements || traversal.vector == 4)) {
    // A gathered row takes long to come, so a long segment is cut finer.
    config.threads = work.gathers || (unroll >= 8 && !work.writes_elements) ? 128 : 256;
    config.steps = work.gathers ? 32 : 64;
    config.whole_tiles = work.gathers ? 2 : 4;
    config.group_columns = 128;
  } else if (traversal.scope == Scope::kRow || (is_wide && !work.writes_elements)) {
    config.threads = 128;
    config.steps = is_wide ? 64 : 128;
    config.whole_tiles = 2;
    config.group_columns = 128;
  } else if (is_wide) {
    // Large thread groups keep few chunks in hand at once, so the second pass finds them in the L2
    // cache.
    config.threads = traversal.folds_vector ? 512 : 256;
    config.steps = traversal.folds_vector ? 16 : 32;
    config.whole_tiles = traversal.folds_vector ? 4 : 8;
  }
  return config;
}

TuningSpace space_around(const EvaluateConfig& config) {
  return {
      {{"threads", doublings(128, 512)}, {"steps", doublings(config.steps / 4, config.steps * 4)}},
      {{"unroll", doublings(1, 16)}, {"resident_blocks", doublings(1, 8)}},
      {{"streams", {"false", "true"}}, {"prefetches", {"false", "true"}}},
      {{"whole_tiles", doublings(1, 8)}, {"team_columns", doublings(32, 256)}}};
}

void check(const EvaluateConfig& config, const Traversal& traversal, int state_bytes) {
  const int merged = traversal.folds_vector ? 1 : config.group_columns;
  require(is_power_of_two_within(config.threads, 64, 1024),
          "threads must be a power of two from 64 to 1024");
  require(is_power_of_two_within(config.unroll, 1, 16), "unroll must be a power of two up to 16");
  require(is_power_of_two_within(config.steps, 1, 1024), "steps must be a power of two up to 1024");
  require(is_power_of_two_within(config.whole_tiles, 1, 64),
          "whole_tiles must be a power of two up to 64");
  require(is_power_of_two_within(config.group_columns, Traversal::kWidestVector, 256) &&
              config.threads / device::kWarpSize * merged * state_bytes <= kStaticSharedBytes,
          "group_columns must be a power of two from 8 to 256, and fit in shared memory");
  require(config.resident_blocks >= 1 && config.resident_blocks <= 2048 / config.threads,
          "that many blocks do not fit a multiprocessor");
}

// Clears the flags that make no difference, and refuses those that contradict each other.
void normalise(OperandForm& form, const Traversal& traversal) {
  if (traversal.scope == Scope::kElement) form.reduced = false;
  if (form.reduced) {
    require(!form.is_jagged() || form.is_table() || traversal.scope == Scope::kRow,
            "a jagged operand cannot be reduced along its ragged axis");
    form.fixed = true;
    form.splat |= traversal.folds_vector;
  }
  if (form.written && !form.is_table()) {
    form.fixed = form.reduced;
    form.splat = form.reduced && traversal.folds_vector;
  }
  if (traversal.vector == 1) form.splat = false;
  if (form.addressing == Addressing::kNumber) form = {form.dtype, form.addressing};
}

bool is_valid(const EvaluateProblem& problem) try {
  const Stages checked(problem);
  return true;
} catch (const std::invalid_argument&) {
  return false;
}

}  // namespace

int state_bytes_for(std::string_view expression, Scope scope) {
  return kReducerBytes * std::max(1, reductions_in(expression) + (scope == Scope::kBatch ? 1 : 0));
}

EvaluateProblem EvaluateProblem::canonical() const {
  require(is_power_of_two_within(traversal.vector, 1, Traversal::kWidestVector),
          "vector must be 1, 2, 4 or 8");
  EvaluateProblem problem = *this;
  problem.traversal.folds_vector &= traversal.scope != Scope::kElement;
  std::vector<NamedForm> forms = parse_operands(operands);
  for (NamedForm& operand : forms) normalise(operand.form, problem.traversal);
  problem.operands = text_of(forms);
  const Stages checked(problem);
  // What remains needs no escapes in a manifest.
  std::ranges::replace_if(problem.expression, [](char c) { return c < ' '; }, ' ');
  return problem;
}

EvaluateProblem EvaluateProblem::fallback() const {
  EvaluateProblem problem = *this;
  problem.traversal.vector = 1;
  return problem.canonical();
}

EvaluateProblem EvaluateProblem::last_resort() const {
  EvaluateProblem problem = *this;
  problem.traversal = {.vector = 1, .scope = traversal.scope, .strided = true};
  std::vector<NamedForm> forms = parse_operands(operands);
  for (NamedForm& operand : forms) {
    OperandForm& form = operand.form;
    form.fixed = false;
    if (!form.reduced || (form.written && !form.is_table())) continue;
    form.reduced = false;
    problem.operands = text_of(forms);
    form.reduced = !is_valid(problem);
  }
  problem.operands = text_of(forms);
  return problem.canonical();
}

Plan EvaluateProblem::plan(const DeviceProfile& profile, const Settings& overrides) const {
  constexpr std::array kScopes = {"Scope::kElement", "Scope::kRow", "Scope::kSegment",
                                  "Scope::kBatch"};
  const Stages stages(*this);
  const Workload work(expression, traversal,
                      std::ranges::any_of(stages.operands(), [](const NamedForm& operand) {
                        return operand.form.writes_elements();
                      }));
  const int unroll = unroll_for(work, stages);
  EvaluateConfig config = heuristic(work, unroll);
  config.unroll = unroll;
  config = with_settings(config, overrides);
  const int state_bytes = state_bytes_for(expression, traversal.scope);
  check(config, traversal, state_bytes);
  config.resident_blocks =
      ceil_div(resident_threads_for(work, stages, config.unroll), config.threads);
  config = with_settings(config, overrides);
  check(config, traversal, state_bytes);
  const ChunkSizes chunks = {traversal.vector, config.steps, config.whole_tiles,
                             config.group_columns, state_bytes};

  const std::size_t count = stages.operands().size();
  KernelSpec kernel{.entry_point = "kiln_jagged_evaluate",
                    .header = "ops/jagged_evaluate/evaluate.cuh",
                    .instance = "Evaluate",
                    .threads = config.threads,
                    .resident_blocks = config.resident_blocks,
                    .argument_bytes = sizeof(device::Walk) + count * sizeof(device::Operand)};
  kernel.set_enum("kScope", kScopes.at(static_cast<std::size_t>(traversal.scope)));
  kernel.set_number("kOperands", static_cast<int>(count));
  kernel.set_number("kVector", traversal.vector);
  kernel.set_number("kUnroll", config.unroll);
  kernel.set_number("kColumnDims", traversal.strided ? device::kMaxColumnDims : 1);
  kernel.set_number("kGroupColumns", config.group_columns);
  kernel.set_number("kStateBytes", chunks.state_bytes);
  kernel.set_flag("kFoldsVector", traversal.folds_vector);
  kernel.set_flag("kStreams", config.streams);
  kernel.set_flag("kPrefetches", config.prefetches);
  stages.declare(kernel);
  return {.launches = {{.kernel = std::move(kernel),
                        .overlaps_previous = profile.overlaps_launches,
                        .chunks = chunks}},
          .config = describe(config),
          .space = space_around(config)};
}

}  // namespace kiln::codegen
