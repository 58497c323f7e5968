#include "codegen/ops/linear_cross_entropy/cost.h"

#include <algorithm>
#include <cmath>

#include "codegen/arithmetic.h"

namespace kiln::codegen {
namespace {

constexpr double kFlops = 7e14;
constexpr double kBytesPerSecond = 3e12;
constexpr double kClusters = 66;
constexpr int kLogitTile = 192;

// Seconds between the last full wave of one GEMM and the first of the next.
constexpr double kGemmStart = 8e-6;
constexpr double kRowKernelStart = 4e-6;

// The share of a partial wave's idle time that is lost. A GPU at its power limit clocks higher
// while part of it is idle, which wins back the rest.
constexpr double kCostOfIdling = 0.7;

double moving(double bytes) { return bytes / kBytesPerSecond; }

// Seconds for an M x N x K GEMM, with wave quantisation.
double multiplying(std::int64_t rows, std::int64_t columns, std::int64_t depth, int tile_columns,
                   std::int64_t splits = 1) {
  const double waves =
      static_cast<double>(ceil_div(rows, kClusterRows) * ceil_div(columns, tile_columns) * splits) /
      kClusters;
  const double wave_flops =
      2 * kClusters * static_cast<double>(kClusterRows * tile_columns * ceil_div(depth, splits));
  return kGemmStart + std::lerp(waves, std::ceil(waves), kCostOfIdling) * wave_flops / kFlops;
}

// The sum of seconds(size) over the blocks that make up `total`.
template <class Seconds>
double over_blocks(std::int64_t total, std::int64_t block, Seconds seconds) {
  const std::int64_t whole = total / block;
  return (whole > 0 ? static_cast<double>(whole) * seconds(block) : 0) +
         (total % block > 0 ? seconds(total % block) : 0);
}

}  // namespace

double estimate_seconds(const LinearCrossEntropyProblem& problem, const LinearSizes& sizes,
                        const LinearPass& pass) {
  const std::int64_t features = problem.features;
  const int feature_tile = problem.feature_tile();
  const auto elements = [&](std::int64_t rows) { return static_cast<double>(rows * features); };
  const auto adding_to = [&](std::int64_t rows) { return moving(8 * elements(rows)); };

  const std::int64_t all_rows = std::max<std::int64_t>(sizes.rows, 1);
  const double reused =
      static_cast<double>(pass.reused_rows(sizes)) / static_cast<double>(all_rows);
  const auto forming_logits = [&](std::int64_t rows, std::int64_t classes) {
    if (pass.product.rows == 0) return multiplying(rows, classes, features, kLogitTile);
    return over_blocks(classes, pass.product.stride, [&](std::int64_t columns) {
      return multiplying(rows, columns, features, kLogitTile) + 2 * kRowKernelStart;
    });
  };
  const auto block_seconds = [&](std::int64_t rows, std::int64_t classes) {
    double seconds = (1 - reused) * forming_logits(rows, classes);
    if (pass.streams || pass.reuses) seconds += kRowKernelStart;
    if (pass.grad_classifier) seconds += multiplying(classes, features, rows, feature_tile);
    if (pass.grad_input) {
      const auto split_into = [&](std::int64_t splits) {
        return multiplying(rows, features, classes, feature_tile, splits) +
               adding_to(rows * splits);
      };
      seconds += std::min(split_into(1), split_into(pass.input_sums.rows / pass.block_rows));
    }
    return seconds;
  };
  double seconds = over_blocks(all_rows, pass.block_rows, [&](std::int64_t rows) {
    return over_blocks(sizes.classes, pass.block_classes,
                       [&](std::int64_t classes) { return block_seconds(rows, classes); });
  });

  // The memory traffic that each block of rows after the first repeats.
  const auto row_blocks = static_cast<double>(ceil_div(all_rows, pass.block_rows));
  const auto class_blocks = static_cast<double>(ceil_div(sizes.classes, pass.block_classes));
  double again = moving(2 * elements(sizes.classes));
  if (pass.grad_classifier) again += adding_to(sizes.classes);
  if (sizes.converts_classifier && pass.rows_outermost && class_blocks > 1)
    again += moving(6 * elements(sizes.classes));
  seconds += (row_blocks - 1) * again;

  if (!pass.rows_outermost && !pass.keeps_rows && row_blocks > 1)
    seconds += class_blocks * (row_blocks * kRowKernelStart + moving(6 * elements(all_rows)));
  return seconds;
}

}  // namespace kiln::codegen
