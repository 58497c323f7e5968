#include "runtime/ops/linear_cross_entropy/filter.h"

#include <bit>
#include <utility>

#include "codegen/arithmetic.h"

namespace kiln::runtime {
namespace {

using enum codegen::LinearRole;

// Along each axis, a mask block spans one cluster's tiles of the GEMM that has that axis as its M:
// dX for the rows, and dW for the classes.
int mask_block_shift(const codegen::Launch* gemm) {
  return std::countr_zero<unsigned>(gemm != nullptr ? gemm->rows_per_group
                                                    : device::kSmallestMaskBlock);
}

}  // namespace

LinearFilter::LinearFilter(const codegen::LinearSchedule& schedule, LinearWorkspace workspace,
                           GemmLauncher& launcher)
    : schedule_(schedule),
      workspace_(workspace),
      launcher_(launcher),
      whole_{
          .kept = workspace.at<bool>(schedule.kept),
          .down = {mask_block_shift(launcher.find(kInputGradient)), 1},
          .across = {mask_block_shift(launcher.find(kClassifierGradient)), schedule.kept.stride}} {}

void LinearFilter::order_classes(device::LinearArguments& arguments) const {
  if (whole_.kept == nullptr) return;
  device::FilterArguments& filter = arguments.filter;
  filter.mean_input = workspace_.at<void>(schedule_.mean_input);
  filter.keys = workspace_.at<device::u64>(schedule_.keys);
  filter.classes = workspace_.at<device::u32>(schedule_.classes);
  filter.columns = filter.classes + schedule_.classes.stride;
  filter.dropped_masses = workspace_.at<float>(schedule_.dropped_masses);
  // Classes can move only between a pass that summarises the logits and one that recomputes them.
  if (schedule_.passes().size() > 1 && schedule_.passes().front().summarises) {
    filter.outliers = workspace_.at<bool>(schedule_.outliers);
    filter.crowded = workspace_.at<bool>(schedule_.crowded);
  }
  const int classes = arguments.slots.valid_classes;
  launcher_.launch(kMeanInput, arguments.features, arguments);
  launcher_.launch(kScoreClasses, classes, arguments);

  device::u64* from = filter.keys;
  device::u64* to = filter.keys + schedule_.keys.stride;
  for (std::int64_t run = 1; run == 1 || run < classes; run *= device::kSortWays) {
    launcher_.launch(kSortClasses, classes,
                     device::SortArguments{.from = from,
                                           .to = run * device::kSortWays < classes ? to : nullptr,
                                           .count = classes,
                                           .run = static_cast<int>(run),
                                           .classes = filter.classes,
                                           .columns = filter.columns,
                                           .bias = arguments.bias,
                                           .column_bias = arguments.column_bias,
                                           .outliers = filter.outliers,
                                           .crowded = filter.crowded});
    std::swap(from, to);
  }
}

void LinearFilter::choose_blocks(device::LinearArguments arguments) const {
  arguments.filter.mask = mask(true, arguments.block_rows.first, arguments.first_class);
  launcher_.launch_if_planned(
      kChooseBlocks,
      codegen::ceil_div(std::int64_t{arguments.block_rows.most}, device::kGroupRows) *
          codegen::ceil_div(arguments.block_classes, device::kGroupClasses),
      arguments);
}

void LinearFilter::gather_outliers(device::LinearArguments arguments) const {
  arguments.filter.mask = whole_;
  if (arguments.filter.outliers != nullptr) launcher_.launch(kGatherOutliers, 1, arguments);
}

void LinearFilter::report(device::LinearArguments arguments) const {
  arguments.filter.mask = whole_;
  if (arguments.filter.report != nullptr) launcher_.launch(kReportFilter, 1, arguments);
}

device::BlockMask LinearFilter::mask(bool applies, int first_row, int first_class) const {
  if (!applies || whole_.kept == nullptr) return {};
  device::BlockMask part = whole_;
  part.kept += (first_row >> part.down.shift) * part.down.stride +
               (first_class >> part.across.shift) * part.across.stride;
  return part;
}

}  // namespace kiln::runtime
