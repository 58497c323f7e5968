// How one call of linear cross entropy fits its workspace: which passes it makes over the logits,
// in what blocks, and where each buffer lies. It depends on no device, and allocates nothing.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "codegen/ops/linear_cross_entropy/problem.h"

namespace kiln::codegen {

// The run-time sizes of a call, which its problem leaves open.
struct LinearSizes {
  std::int64_t rows;
  std::int64_t slots;
  std::int64_t positions;
  std::int64_t classes;         // The valid ones, but at least 1.
  bool converts_classifier;     // The GEMMs cannot read it in place.
  bool has_statistics;          // The caller gives a tensor for them.
  std::int64_t max_block_rows;  // 0 means any.
  bool filters_input = false;   // The input's gradient is filtered, so it must wait for the loss.
  std::size_t spare_bytes = 0;  // Of the classifier's gradient, which is free until the last pass.
  std::int64_t kept_rows = 0;   // Whose exponentials have room in the caller's buffer.
  bool uses_blas = false;
  bool stages_classifier_gradient = false;  // cuBLAS cannot write it in place.
};

// A buffer of the workspace, with rows that are whole lines.
struct Region {
  std::size_t offset = 0;
  std::int64_t rows = 0;  // 0 if it is not needed.
  std::int64_t stride = 0;
  // Between the copies for successive row blocks, or 0 if they share one.
  std::size_t copy_bytes = 0;
};

// The rows of the caller's buffer of exponentials, which follow a line for its KeptHeader.
struct KeptLayout {
  KeptLayout(std::int64_t classes, DType dtype);

  // A multiple of kDepthGranule.
  std::int64_t rows_in(std::size_t bytes) const;

  std::int64_t entry_bytes;  // The anchors follow these.
  std::int64_t row_bytes;
};

// One sweep over all the logits, a block at a time.
struct LinearPass {
  bool summarises = false;  // It finds the softmax statistics; otherwise it starts from them.
  bool grad_input = false;
  bool grad_classifier = false;  // Or the bias's.
  bool rows_outermost = true;
  bool streams = false;     // It accumulates dX before the softmax denominators are known.
  bool keeps_rows = false;  // With classes outermost, each block of rows is packed only once.
  bool borrows = false;     // Its buffers lie in the spare bytes, and not in the workspace.
  bool reuses = false;      // It takes the first blocks' entries from kept exponentials.
  std::int64_t block_rows = 0;
  std::int64_t block_classes = 0;
  std::int64_t logit_rows = 0;  // If not 0, a block's logits are formed this many rows at a time.

  Region packed_rows = {};
  Region packed_input = {};
  Region classifier = {};
  Region entries = {};
  Region logits = {};
  Region summaries = {};
  Region anchors = {};
  Region product = {};  // Where cuBLAS leaves some columns of the logits.
  Region blas_workspace = {};
  Region input_sums = {};
  Region classifier_sums = {};
  Region bias_sums = {};
  // For floors that are left out: sums of the classifier's rows and of the input's, and then parts.
  Region column_sums = {};
  std::size_t end = 0;

  bool has_gradient() const { return grad_input || grad_classifier; }

  // The rows in those blocks.
  std::int64_t reused_rows(const LinearSizes& sizes) const {
    if (!reuses) return 0;
    return sizes.kept_rows >= sizes.rows ? sizes.rows : sizes.kept_rows / block_rows * block_rows;
  }
};

class LinearSchedule {
 public:
  static std::size_t minimum_bytes(const LinearCrossEntropyProblem& problem,
                                   const LinearSizes& sizes);

  // The one that takes the preferred workspace.
  static LinearSchedule preferred(const LinearCrossEntropyProblem& problem,
                                  const LinearSizes& sizes, bool compact);

  // The fastest that needs at most `budget` bytes, if any does.
  static std::optional<LinearSchedule> within(const LinearCrossEntropyProblem& problem,
                                              const LinearSizes& sizes, std::size_t budget);

  // One pass, whose blocks span all the classes and have at most about `rows` rows. `roomy` leaves
  // room for split-K. `logit_rows` divides the block's rows, unless that is the only block.
  static LinearSchedule in_whole_rows(const LinearCrossEntropyProblem& problem,
                                      const LinearSizes& sizes, std::int64_t rows,
                                      std::int64_t logit_rows, bool roomy);

  std::span<const LinearPass> passes() const { return std::span(passes_).first(pass_count_); }
  std::size_t bytes() const;

  // These last for the whole call. The passes' buffers follow them, and overlay one another.
  Region state;
  Region order;
  Region row_loss;
  Region row_z_loss;
  Region correct;
  Region statistics;
  Region given_sums;
  Region bias;
  Region class_weights;
  Region mean_input;
  Region keys;     // Two rows, to sort from one into the other.
  Region classes;  // The order of the classes, and then its inverse.
  Region column_bias;
  Region kept;  // The BlockMask: a row of flags for each kSmallestMaskBlock classes.
  Region dropped_masses;
  Region outliers;
  Region crowded;

 private:
  class Builder;

  std::array<LinearPass, 3> passes_;
  std::size_t pass_count_ = 0;
  std::size_t passes_start_ = 0;
};

}  // namespace kiln::codegen
