#include "codegen/ops/linear_divergence/schedule.h"

#include <algorithm>

#include "codegen/arithmetic.h"
#include "codegen/ops/linear_cross_entropy/cost.h"

namespace kiln::codegen {
namespace {

// With fewer rows and logits than these, the logits' GEMMs are bound by reading the classifiers.
constexpr std::int64_t kPartRows = 1024;
constexpr std::int64_t kPartLogits = std::int64_t{128} << 20;

// With this many parts in a block, adding to the classifier's gradient costs little.
constexpr std::int64_t kAmpleParts = 4;

std::int64_t part_rows(const LinearSizes& sizes) {
  return std::clamp(kPartLogits / sizes.classes / kClusterRows * kClusterRows, kPartRows,
                    8 * kPartRows);
}

}  // namespace

std::int64_t DivergenceScheduler::all_rows() const {
  return std::max<std::int64_t>(student_sizes.rows, 1);
}

DivergenceSchedule DivergenceScheduler::in_blocks(std::int64_t blocks, bool roomy) const {
  const std::int64_t rows = ceil_div(all_rows(), blocks);
  const std::int64_t parts = ceil_div(rows, part_rows(student_sizes));
  std::int64_t part = round_up(ceil_div(rows, parts), parts > 1 ? kClusterRows : 1);
  // Each side may change the rows of a part, and both must end up with the same.
  const auto rows_of = [&](const auto& problem, const auto& sizes) {
    return LinearSchedule::in_whole_rows(problem, sizes, part, part, false)
        .passes()
        .front()
        .block_rows;
  };
  part = std::min(rows_of(teacher, teacher_sizes), rows_of(student, student_sizes));
  return {LinearSchedule::in_whole_rows(student, student_sizes, parts * part, part, roomy),
          LinearSchedule::in_whole_rows(teacher, teacher_sizes, part, part, false)};
}

// One block can be the smaller, as it needs no sums between blocks.
std::size_t DivergenceScheduler::minimum_bytes() const {
  return std::min(in_blocks(1, false).bytes(), in_blocks(all_rows(), false).bytes());
}

std::size_t DivergenceScheduler::preferred_bytes() const {
  const std::int64_t parts = student.grad_linear_weight != DType::kNone ? kAmpleParts : 1;
  const std::int64_t rows = parts * part_rows(student_sizes);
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
