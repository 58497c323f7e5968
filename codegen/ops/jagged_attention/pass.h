// The tiling of one FlashAttention pass: its tunable sizes, their register and shared memory
// budgets, and the resulting kernel.
#pragma once

#include <string>

#include "codegen/device_profile.h"
#include "codegen/plan.h"

namespace kiln::codegen {

// What a pass computes. templates/ops/jagged_attention/arguments.h lists the passes.
struct PassWork {
  DType dtype;
  int head_size;
  int value_size;
  bool aligned;
  bool is_light;  // Scores need few registers: no dropout, and no per-score reads of captures.
  bool is_forward = false;
  bool keys_resident = false;
  bool gives_dq_or_dk = true;  // For a backward pass: dQ or dK,
  bool gives_dv = false;       // and dV.
  bool is_fused = false;
  bool paged = false;

  // dK and dV do not fit in one thread's registers together.
  bool is_wide() const { return gives_dq_or_dk && gives_dv && head_size + value_size > 256; }

  int resident_operands() const { return !is_forward && gives_dq_or_dk ? 2 : 1; }
};

struct PassConfig {
  bool warpgroups = false;
  int tile_rows = 0;
  int step_rows = 0;
  int slab_rows = 64;
  int job_stages = 1;
  int stages = 0;
  int term_stages = 1;
  int resident_blocks = 1;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("warpgroups", self.warpgroups, "use TMA and wgmma");
    visit("tile_rows", self.tile_rows, "rows of the resident tile: queries, or keys for dK and dV");
    visit("step_rows", self.step_rows, "rows of a streamed tile");
    visit("slab_rows", self.slab_rows, "resident rows of a warp (16 or 32), or of a warpgroup");
    visit("job_stages", self.job_stages, "resident tiles in shared memory, with warpgroups");
    visit("stages", self.stages, "streamed tiles, likewise; 0 for as many as fit");
    visit("term_stages", self.term_stages, "terms of dQ in shared memory, in the fused pass");
    visit("resident_blocks", self.resident_blocks, "without warpgroups, on a multiprocessor");
  }

  static PassConfig heuristic(const PassWork& work, bool warpgroups, const DeviceProfile& profile);

  // The configurations that tuning may try instead, with `prefix` before each name.
  TuningSpace space(const PassWork& work, const std::string& prefix) const;
};

bool can_use_warpgroups(const PassWork& work, const DeviceProfile& profile);

// Completes a kernel with the pass's constants and resources. Throws if it cannot run.
Launch pass_launch(KernelSpec kernel, const PassWork& work, const PassConfig& config,
                   const DeviceProfile& profile);

// The rows of the fused pass's tiles of keys.
inline constexpr int kFusedTileRows = 128;

// The rows of its tiles of queries, or 0 if no fused pass can take these sizes. They are canonical.
int fused_step_rows(int head_size, int value_size);

}  // namespace kiln::codegen
