// How a row kernel, such as cross entropy or a norm, maps rows to threads: the configuration, its
// limits and the heuristic that chooses it.
#pragma once

#include <array>
#include <string_view>

#include "codegen/device_profile.h"
#include "codegen/plan.h"
#include "codegen/row_bucket.h"
#include "templates/softmax/layout.h"

namespace kiln::device {

constexpr auto names_of(Alignment /*tag*/) {
  return std::to_array<std::string_view>({"aligned", "shifted", "any"});
}

constexpr auto names_of(Residence /*tag*/) {
  return std::to_array<std::string_view>({"memory", "registers", "shared"});
}

}  // namespace kiln::device

namespace kiln::codegen {

using device::Alignment;
using device::Residence;

enum class RowPasses : std::uint8_t {
  kReduce,
  kMap,  // No reduction, so a row's blocks need not be a cluster.
  kReduceThenMap,
};

// What a row kernel has to do, whatever its operator.
struct RowWork {
  int columns;
  DType dtype;
  RowBucket rows;
  Alignment alignment;
  RowPasses passes;
  bool padded = false;           // The real width may be less than `columns`.
  bool selects = false;          // It finds the top k, for which a row's threads must fill a warp.
  bool batch_invariant = false;  // The order of sums depends on the width and dtype alone.
  bool strided = false;          // A row's elements are apart, and neighbouring rows adjacent.
  int operands = 1;              // The tensors whose rows it reads.
  int rereads = 0;               // Further ones, which each pass reads through the cache.
  bool sums_columns = false;  // A thread takes many rows, and must have the same columns of each.
};

struct RowConfig {
  int threads_per_row = 0;
  int rows_per_block = 1;
  int cluster = 1;
  int vector = 1;
  int unroll = 1;
  Residence residence = Residence::kMemory;
  int resident_blocks = 1;
  bool skip_ignored = false;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("threads_per_row", self.threads_per_row, "threads of one block that share a row");
    visit("rows_per_block", self.rows_per_block, "more than 1 only if a row has at most a warp");
    visit("cluster", self.cluster, "blocks that share a row");
    visit("vector", self.vector, "elements in one access");
    visit("unroll", self.unroll, "accesses that a thread has in flight");
    visit("residence", self.residence, "where a row waits between passes");
    visit("resident_blocks", self.resident_blocks,
          "blocks that must fit a multiprocessor's registers");
    visit("skip_ignored", self.skip_ignored,
          "read the target first, and no logits if it is ignored");
  }
};

// That of a batch whose first row has this one. A width that leaves the second row unaligned makes
// a lone row share the batch's kernel.
Alignment alignment_of_batch(Alignment first_row, int columns, DType dtype);

// The heuristic's choice with `overrides` applied. Batch-invariant work takes none. Throws if the
// result cannot run.
RowConfig choose_row_config(const RowWork& work, const DeviceProfile& profile,
                            const Settings& overrides);

// The alternatives to `config` for the tuner to try.
TuningSpace row_space(const RowWork& work, const RowConfig& config, const DeviceProfile& profile);

// Adds the constants and resources that RowSlice needs to `kernel`.
Launch row_launch(KernelSpec kernel, const RowWork& work, const RowConfig& config);

}  // namespace kiln::codegen
