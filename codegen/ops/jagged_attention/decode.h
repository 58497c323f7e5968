// The kernels of the decode pass, which templates/ops/jagged_attention/decode_job.cuh describes.
#pragma once

#include <vector>

#include "codegen/ops/jagged_attention/problem.h"

namespace kiln::codegen {

// The most partial results that a call has room for.
inline constexpr int kMaxDecodePieces = 8192;

struct DecodeConfig {
  int step_rows = 0;
  int stages = 0;
  int pieces = kMaxDecodePieces;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("step_rows", self.step_rows, "keys in a stage");
    visit("stages", self.stages, "of each warp's pipeline");
    visit("pieces", self.pieces, "about how many jobs long keys are cut into");
  }

  static DecodeConfig heuristic(const AttentionForm& form, const DeviceProfile& profile);
  static TuningSpace space();
};

// `base` has the score function, and the flags that all passes share. Throws if they cannot run.
std::vector<Launch> decode_launches(const KernelSpec& base, const AttentionForm& form,
                                    bool has_raw_scores, const DecodeConfig& config,
                                    const DeviceProfile& profile);

}  // namespace kiln::codegen
