// How one call of the divergence fits its workspace. Neither softmax is known until its row is
// whole, so a block spans all the classes, and only its number of rows is chosen. Its fp32 logits
// take four times the memory of its entries, so they are formed a part of the block at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codegen/ops/linear_cross_entropy/schedule.h"

namespace kiln::codegen {

// The teacher's buffers follow the student's, and its blocks are the student's parts.
struct DivergenceSchedule {
  LinearSchedule student;
  LinearSchedule teacher;

  std::size_t bytes() const { return student.bytes() + teacher.bytes(); }
};

struct DivergenceScheduler {
  const LinearCrossEntropyProblem& student;
  const LinearSizes& student_sizes;
  const LinearCrossEntropyProblem& teacher;
  const LinearSizes& teacher_sizes;

  std::size_t minimum_bytes() const;
  std::size_t preferred_bytes() const;

  // The fewest blocks that fit a budget of at least the minimum.
  DivergenceSchedule within(std::size_t budget) const;

 private:
  std::int64_t all_rows() const;
  DivergenceSchedule in_blocks(std::int64_t blocks, bool roomy) const;
};

}  // namespace kiln::codegen
