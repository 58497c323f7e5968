#include "codegen/ops/linear_divergence/schedule.h"

#include <algorithm>

#include "codegen/arithmetic.h"

namespace kiln::codegen {
namespace {

// A block takes about ten bytes for each logit. With fewer logits than this, its GEMMs are short
// beside adding to the classifier's gradient.
constexpr std::int64_t kAmpleLogits = std::int64_t{160} << 20;
constexpr std::int64_t kAmpleRows = 1024;

}  // namespace

std::int64_t DivergenceScheduler::all_rows() const {
  return std::max<std::int64_t>(student_sizes.rows, 1);
}

DivergenceSchedule DivergenceScheduler::in_blocks(std::int64_t blocks, bool roomy) const {
  // Each side may lower the number of rows, and both must end up with the same.
  const auto rows_of = [&](const auto& problem, const auto& sizes, std::int64_t rows) {
    return LinearSchedule::in_whole_rows(problem, sizes, rows, false).passes().front().block_rows;
  };
  const std::int64_t rows = rows_of(teacher, teacher_sizes,
                                    rows_of(student, student_sizes, ceil_div(all_rows(), blocks)));
  return {LinearSchedule::in_whole_rows(student, student_sizes, rows, roomy),
          LinearSchedule::in_whole_rows(teacher, teacher_sizes, rows, false)};
}

// One block can be the smaller, as it needs no sums between blocks.
std::size_t DivergenceScheduler::minimum_bytes() const {
  return std::min(in_blocks(1, false).bytes(), in_blocks(all_rows(), false).bytes());
}

std::size_t DivergenceScheduler::preferred_bytes() const {
  const std::int64_t rows = std::max(kAmpleRows, kAmpleLogits / student_sizes.classes);
  return std::min(in_blocks(1, true).bytes(), in_blocks(ceil_div(all_rows(), rows), true).bytes());
}

DivergenceSchedule DivergenceScheduler::within(std::size_t budget) const {
  const auto fits = [&](std::int64_t blocks) { return in_blocks(blocks, false).bytes() <= budget; };
  std::int64_t blocks = 1;
  if (!fits(1)) {
    blocks = all_rows();
    for (std::int64_t too_few = 1; blocks - too_few > 1;) {
      const std::int64_t middle = (too_few + blocks) / 2;
      (fits(middle) ? blocks : too_few) = middle;
    }
  }
  const DivergenceSchedule roomy = in_blocks(blocks, true);
  return roomy.bytes() <= budget ? roomy : in_blocks(blocks, false);
}

}  // namespace kiln::codegen
