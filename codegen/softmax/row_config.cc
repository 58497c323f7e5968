#include "codegen/softmax/row_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "codegen/arithmetic.h"
#include "templates/common/types.h"

namespace kiln::codegen {
namespace {

using device::kWarpSize;
using device::kWidestAccess;

constexpr int kMaxThreads = 1024;
constexpr int kMaxUnroll = 16;

// Room for the static shared memory of the reductions, of which top-k's lists are most.
constexpr int kStaticSharedBytes = 20 * 1024;

int power_of_two_above(int n) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(n))); }
int power_of_two_below(int n) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(n))); }
bool is_power_of_two(int n) { return n > 0 && std::has_single_bit(static_cast<unsigned>(n)); }

int block_threads(const RowConfig& config) {
  return config.threads_per_row * config.rows_per_block;
}

// The vectors that one thread takes from a row. This is all that a kernel knows of the width.
int steps(const RowWork& work, const RowConfig& config) {
  const int exact =
      std::max(1, ceil_div(work.columns / config.vector, config.threads_per_row * config.cluster));
  if (work.strided && config.residence != Residence::kRegisters)
    return round_up(exact, config.unroll);
  const bool only_loops =
      config.residence == Residence::kMemory && config.threads_per_row >= kWarpSize;
  return only_loops && exact > config.unroll ? round_up(power_of_two_above(exact), config.unroll)
                                             : exact;
}

std::int64_t staged_bytes(const RowWork& work, RowConfig config) {
  config.residence = Residence::kShared;
  return std::int64_t{steps(work, config)} * block_threads(config) * config.vector *
         size_of(work.dtype) * work.operands;
}

bool fits_shared(const RowWork& work, const RowConfig& config, const DeviceProfile& profile) {
  return staged_bytes(work, config) <= profile.shared_bytes_per_block - kStaticSharedBytes;
}

// Peeling moves the body with the row's address, and so changes the order of sums.
bool peels(const RowWork& work) {
  return work.alignment != Alignment::kAligned && !work.batch_invariant && !work.sums_columns &&
         !work.strided;
}

// The most elements that a thread takes from a row's scalar head and tail.
int fringe_steps(const RowWork& work, const RowConfig& config) {
  const int ends = peels(work) ? 2 : work.padded || work.columns % config.vector != 0 ? 1 : 0;
  return ceil_div(ends * (config.vector - 1), config.threads_per_row * config.cluster);
}

// Rows narrow enough for a warp or less share a block.
RowConfig narrow_rows(const RowWork& work, int vector) {
  constexpr int kStepsPerThread = 4;
  constexpr int kFewestBlockBytes = 3584;
  while (vector > 1 && work.columns < 2 * vector * vector) vector /= 2;
  const int fewest = work.selects ? kWarpSize : vector;
  const int threads = std::clamp(
      power_of_two_above(ceil_div(work.columns, vector * kStepsPerThread)), fewest, kWarpSize);
  // A reduction alone is faster in small blocks, if each reads enough to outlast its launch.
  const bool is_small = work.passes == RowPasses::kReduce && !work.selects &&
                        64 / threads * work.columns * size_of(work.dtype) >= kFewestBlockBytes;
  return {.threads_per_row = threads,
          .rows_per_block = (is_small ? 64 : 128) / threads,
          .vector = vector};
}

// The fewest threads, within limits, that have at most `steps` vectors each.
int threads_for(int vectors, int steps, int most) {
  return std::clamp(power_of_two_above(ceil_div(vectors, steps)), 2 * kWarpSize, most);
}

// How many blocks it takes to hold a row in shared memory between two passes. A multiprocessor
// needs room for two blocks, so that one moves data while the other computes, and for three if they
// also wait for their cluster.
int blocks_to_hold(int vectors, const DeviceProfile& profile) {
  const int room = profile.shared_bytes_per_block / kWidestAccess * 15 / 16;
  return vectors <= room / 2 ? 1 : power_of_two_above(ceil_div(vectors, room / 3));
}

// How many blocks to spread a row over so that a few rows keep the whole GPU busy.
int blocks_to_fill(int vectors, RowBucket rows, const DeviceProfile& profile) {
  constexpr int kFewestVectors = 512;
  const int idle = power_of_two_below(std::max(1, 2 * profile.multiprocessors / rows.size()));
  return std::min(idle, power_of_two_above(ceil_div(vectors, kFewestVectors)));
}

// How many blocks to spread a row over to keep the last wave short (the tail effect). A cluster of
// more than 8 costs more than it saves.
int blocks_to_even_out(int vectors, int max_vectors) {
  return std::min(8, power_of_two_above(ceil_div(vectors, max_vectors)));
}

RowConfig wide_rows(const RowWork& work, const DeviceProfile& profile, int vector) {
  const int vectors = work.columns / vector;
  RowConfig config{.vector = vector};
  if (work.passes == RowPasses::kMap) {
    config.threads_per_row = threads_for(vectors, 4, 256);
    config.cluster = ceil_div(vectors, 4 * config.threads_per_row);
    return config;
  }
  const bool holds = work.passes == RowPasses::kReduceThenMap;
  // Top-k ends with a long wait, which a block should have as seldom as it can.
  const int max_vectors = holds          ? 2048 / (work.operands + work.rereads)
                          : work.selects ? vectors
                                         : 4096;
  const int to_fill = blocks_to_fill(vectors, work.rows, profile);
  config.cluster =
      std::min(profile.max_cluster,
               std::max({to_fill, blocks_to_even_out(vectors, max_vectors),
                         holds ? blocks_to_hold(vectors * work.operands, profile) : 1}));
  const int per_block = ceil_div(vectors, config.cluster);
  config.threads_per_row =
      holds || to_fill > 1
          ? threads_for(per_block, 4, 256)
          : threads_for(per_block, 8, per_block > 4096 && !work.selects ? 512 : 256);
  return config;
}

// A thread for each row. Shared memory gives it the most loads in flight, while that leaves room
// for a few warps.
RowConfig strided_rows(const RowWork& work) {
  constexpr int kMaxStagedBytes = 1024;
  constexpr int kUnroll = 8;
  const bool is_staged = work.passes != RowPasses::kMap && work.columns > kUnroll &&
                         work.columns <= kMaxStagedBytes / size_of(work.dtype);
  return {.threads_per_row = 1,
          .rows_per_block = 64,
          .unroll = is_staged ? kUnroll : kMaxUnroll,
          .residence = work.columns <= kUnroll ? Residence::kRegisters
                       : is_staged             ? Residence::kShared
                                               : Residence::kMemory};
}

// The sums of a thread's columns stay in its registers, so it takes few of them.
RowConfig summed_rows(const RowWork& work, const DeviceProfile& profile, int vector) {
  constexpr int kSteps = 4;
  const int vectors = work.columns / vector;
  RowConfig config{.vector = vector};
  config.cluster =
      std::min(profile.max_cluster, power_of_two_above(ceil_div(vectors, kSteps * 256)));
  config.threads_per_row =
      threads_for(ceil_div(vectors, config.cluster), vectors <= 128 ? 1 : kSteps, 512);
  return config;
}

RowConfig heuristic(const RowWork& work, DeviceProfile profile) {
  if (work.strided) return strided_rows(work);
  const int vector = kWidestAccess / size_of(work.dtype);
  const bool is_narrow = work.columns <= (work.sums_columns ? 2 : 4) * kWarpSize * vector;
  // For batch invariance, all that affects the order of sums is chosen as for a loss over many
  // rows, and with no cluster, which a device might refuse for one call and not for another.
  RowWork shape = work;
  if (work.batch_invariant && work.passes != RowPasses::kMap) {
    shape.rows = RowBucket();
    shape.passes = RowPasses::kReduce;
    shape.selects = is_narrow;
    profile.max_cluster = 1;
  }
  RowConfig config = is_narrow           ? narrow_rows(shape, vector)
                     : work.sums_columns ? summed_rows(shape, profile, vector)
                                         : wide_rows(shape, profile, vector);
  config.unroll = 4;
  // A narrow row takes little longer to read than its target does.
  config.skip_ignored = work.rows.is_last() && !is_narrow;
  // Unrolled, the loads of the other operands would take too many registers.
  const bool prefers_shared =
      work.rereads > 0 && !is_narrow && work.passes == RowPasses::kReduceThenMap;
  if (steps(work, config) <= config.unroll && !prefers_shared) {
    config.residence = Residence::kRegisters;
  } else if (work.passes == RowPasses::kReduceThenMap && fits_shared(work, config, profile)) {
    config.residence = Residence::kShared;
    // Shared memory has little latency to hide, and unrolling costs compile time.
    if (!work.batch_invariant) config.unroll = 1;
  }
  if (work.sums_columns) {
    const int resident_threads = !is_narrow && steps(work, config) == 1 ? 1024 : 512;
    config.resident_blocks = std::max(1, resident_threads / block_threads(config));
  }
  return config;
}

void check(const RowWork& work, const RowConfig& config, const DeviceProfile& profile) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) {
      throw std::invalid_argument(fmt::format("cannot use {}: {}", join(describe(config)), rule));
    }
  };
  require(is_power_of_two(config.threads_per_row) && is_power_of_two(config.rows_per_block) &&
              config.rows_per_block <= kMaxThreads / config.threads_per_row &&
              block_threads(config) >= kWarpSize,
          "a block must have a power of two of threads, from 32 to 1024");
  require(
      config.rows_per_block == 1 || (config.threads_per_row <= kWarpSize && config.cluster == 1),
      "rows that share a block must have at most a warp each");
  require(
      work.passes == RowPasses::kMap
          ? config.cluster >= 1 && config.cluster <= ceil_div(work.columns, config.threads_per_row)
          : is_power_of_two(config.cluster) && config.cluster <= profile.max_cluster,
      "the cluster is too large, or not a power of two");
  require(is_power_of_two(config.vector) && config.vector <= kWidestAccess / size_of(work.dtype),
          "a vector must be a power of two of elements, and at most 16 bytes");
  require(!work.selects || (config.threads_per_row >= kWarpSize && config.rows_per_block <= 4),
          "a row needs a whole warp, and a block can have at most 4");
  require(!work.strided || config.threads_per_row * config.cluster * config.vector == 1,
          "a strided row has one thread and no vectors");
  require(config.unroll >= 1 && config.unroll <= kMaxUnroll, "unroll must be from 1 to 16");
  require(config.resident_blocks >= 1 && config.resident_blocks <= 32 &&
              config.resident_blocks * block_threads(config) <= 2 * kMaxThreads,
          "that many blocks do not fit a multiprocessor");
  require(config.residence != Residence::kRegisters || steps(work, config) <= kMaxUnroll,
          "the row does not fit in registers");
  require(config.residence != Residence::kShared || fits_shared(work, config, profile),
          "the row does not fit in shared memory");
}

}  // namespace

Alignment alignment_of_batch(Alignment first_row, int columns, DType dtype) {
  const bool is_even = std::int64_t{columns} * size_of(dtype) % kWidestAccess == 0;
  return is_even ? first_row : std::max(first_row, Alignment::kShifted);
}

RowConfig choose_row_config(const RowWork& work, const DeviceProfile& profile,
                            const Settings& overrides) {
  RowConfig config = heuristic(work, profile);
  if (!work.batch_invariant) config = with_settings(config, overrides);
  check(work, config, profile);
  return config;
}

// It leaves out skip_ignored, whose worth depends on the targets and not on the problem.
TuningSpace row_space(const RowWork& work, const RowConfig& config, const DeviceProfile& profile) {
  if (work.batch_invariant || work.strided) return {};
  const int vectors = std::max(1, work.columns / config.vector);
  Choices layout = {{"residence", {"memory", "registers"}}};
  if (work.passes == RowPasses::kReduceThenMap) layout["residence"].emplace_back("shared");
  if (config.threads_per_row <= kWarpSize) {
    layout["threads_per_row"] = doublings(config.threads_per_row / 4, 4 * config.threads_per_row);
    layout["rows_per_block"] = doublings(config.rows_per_block / 4, 4 * config.rows_per_block);
  } else {
    layout["threads_per_row"] = doublings(2 * kWarpSize, std::min(kMaxThreads, vectors));
    // A row in memory needs the unrolling that one in shared memory does without.
    layout["unroll"] = {text_of(config.unroll), "4"};
    if (work.passes == RowPasses::kMap) {
      for (int per_block = 256; per_block <= 8192; per_block *= 2)
        layout["cluster"].push_back(text_of(ceil_div(vectors, per_block)));
    } else {
      layout["cluster"] =
          doublings(1, std::min(profile.max_cluster, ceil_div(vectors, 2 * kWarpSize)));
    }
  }
  return {layout,
          {{"unroll", doublings(1, 8)}, {"resident_blocks", doublings(1, 8)}},
          {{"vector", doublings(config.vector / 2, config.vector)}}};
}

Launch row_launch(KernelSpec kernel, const RowWork& work, const RowConfig& config) {
  constexpr std::array kAlignments = {"Alignment::kAligned", "Alignment::kShifted",
                                      "Alignment::kAny"};
  constexpr std::array kResidences = {"Residence::kMemory", "Residence::kRegisters",
                                      "Residence::kShared"};
  kernel.threads = block_threads(config);
  kernel.resident_blocks = config.resident_blocks;
  kernel.cluster = work.passes == RowPasses::kMap ? 1 : config.cluster;
  if (config.residence == Residence::kShared) {
    kernel.dynamic_shared_bytes = static_cast<int>(staged_bytes(work, config));
  }
  kernel.set_number("kSteps", steps(work, config));
  kernel.set_number("kThreadsPerRow", config.threads_per_row * config.cluster);
  kernel.set_number("kVector", config.vector);
  kernel.set_number("kUnroll", config.unroll);
  kernel.set_enum("kResidence", kResidences.at(static_cast<std::size_t>(config.residence)));
  kernel.set_enum("kAlignment", kAlignments.at(static_cast<std::size_t>(work.alignment)));
  kernel.set_flag("kPadded", work.padded);
  kernel.set_flag("kPeels", peels(work));
  kernel.set_number("kFringeSteps", fringe_steps(work, config));
  kernel.set_flag("kStrided", work.strided);
  kernel.set_flag("kSkipsIgnored", config.skip_ignored);
  return {.kernel = std::move(kernel),
          .blocks_per_group = config.cluster,
          .rows_per_group = config.rows_per_block};
}

}  // namespace kiln::codegen
