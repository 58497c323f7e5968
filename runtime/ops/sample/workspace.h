// How sampling uses its workspace. It takes the rows a block at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "codegen/arithmetic.h"
#include "runtime/core/call.h"
#include "templates/ops/sample/arguments.h"

namespace kiln::runtime {

// Offsets are in bytes. The GEMMs' counters come first.
class SampleWorkspace {
 public:
  SampleWorkspace(std::int64_t rows, std::int64_t classes, bool stores_logits)
      : rows_(rows),
        strips_(codegen::ceil_div(classes, device::kStripClasses)),
        row_bytes_(strips_ * (sizeof(device::StripSummary) +
                              (stores_logits ? device::kStripClasses * sizeof(float) : 0))) {}

  static std::size_t settings() { return device::kLineBytes; }
  std::size_t temperatures() const { return settings() + rows_ * sizeof(device::RowSettings); }

  // A block's logits, if they are stored, and then its summaries. Afterwards, the loss's workspace.
  std::size_t block() const {
    return codegen::round_up<std::size_t>(temperatures() + rows_ * sizeof(float),
                                          device::kLineBytes);
  }
  std::size_t summaries(std::int64_t block_rows) const {
    return block() + block_rows * (row_bytes_ - strips_ * sizeof(device::StripSummary));
  }
  std::int64_t stored_stride() const { return strips_ * device::kStripClasses; }

  // `loss` is what that needs, if one follows.
  WorkspaceBytes bytes(WorkspaceBytes loss) const {
    const std::int64_t ample = std::clamp<std::int64_t>(kAmpleBytes / row_bytes_, 1, kAmpleRows);
    return {
        block() + std::max(row_bytes_, loss.minimum),
        block() + std::max(std::clamp<std::int64_t>(rows_, 1, ample) * row_bytes_, loss.preferred)};
  }

  // Whole tiles of the GEMM, if any fit.
  std::int64_t rows_in(std::size_t bytes) const {
    const auto rows = std::min<std::int64_t>((bytes - block()) / row_bytes_, kAmpleRows);
    return rows >= rows_ ? rows_ : rows > kTileRows ? rows - rows % kTileRows : rows;
  }

 private:
  static constexpr std::size_t kAmpleBytes = std::size_t{1} << 30;
  static constexpr std::int64_t kAmpleRows = 4096;
  static constexpr std::int64_t kTileRows = 256;

  std::int64_t rows_;
  std::int64_t strips_;
  std::size_t row_bytes_;
};

static_assert(sizeof(device::GemmCounterRing) <= device::kLineBytes);

}  // namespace kiln::runtime
