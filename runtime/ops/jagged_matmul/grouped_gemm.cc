#include "runtime/ops/jagged_matmul/grouped_gemm.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "codegen/gemm/config.h"
#include "runtime/segments/grids.h"

namespace kiln::runtime {
namespace {

using codegen::ceil_div;
using codegen::MatmulForm;
using device::MatrixGrid;

// A contraction with few tiles uses split-K. All its splits together make at most kMaxSplitTiles of
// the smallest tiles, which bounds the workspace. A split shorter than kFewestSplitRows would spend
// more time on its partial results than on its rows.
constexpr std::int64_t kMaxSplitTiles = 264;
constexpr std::int64_t kFewestSplitRows = 512;

// The workspace starts with the counter of tickets.
constexpr std::size_t kTicketBytes = device::kLineBytes;

device::Matrix matrix_of(const MatrixGrid& grid) {
  return {grid.data, grid.rows.stride, grid.rows.extent, grid.columns.extent};
}

// A, B and the result.
using Trio = std::array<const Factor*, 3>;

struct MergedHeads {
  std::int64_t extent = 1;
  std::array<std::int64_t, 3> strides = {};
  bool is_summed = false;

  // `member` indexes a Trio.
  MatrixGrid::Axis of(int member) const {
    return member == 2 && is_summed
               ? kAbsentAxis
               : MatrixGrid::Axis{static_cast<int>(extent), strides.at(member)};
  }
};

// Merges all the axes but the batch and `taken` into one, if each factor can step through them by a
// single stride.
std::optional<MergedHeads> merge_heads(const Factors& factors, const Trio& trio,
                                       std::initializer_list<int> taken) {
  FixedList<int, JaggedTensor::kMaxRank> axes;
  for (int axis = 1; axis < factors.axes; ++axis) {
    if (factors.extents[axis] != 1 && std::ranges::count(taken, axis) == 0) axes.add(axis);
  }
  std::ranges::sort(axes, {}, [&](int axis) { return std::abs(trio[0]->strides[axis]); });
  MergedHeads heads;
  for (const int axis : axes) {
    const bool is_first = axis == axes[0];
    const bool is_summed = trio[2]->extents[axis] == 1;
    if (!is_first && is_summed != heads.is_summed) return std::nullopt;
    heads.is_summed = is_summed;
    for (std::size_t i = 0; i < trio.size(); ++i) {
      if (is_first) heads.strides[i] = trio[i]->strides[axis];
      if (trio[i]->strides[axis] != heads.strides[i] * heads.extent) return std::nullopt;
    }
    heads.extent *= factors.extents[axis];
    if (heads.extent > device::kMaxPackedRows) return std::nullopt;
  }
  return heads;
}

MatrixGrid grid_of(const Factor& factor, int rows, int columns, MatrixGrid::Axis heads) {
  const auto axis = [&](int number) {
    return MatrixGrid::Axis{static_cast<int>(factor.extents[number]), factor.strides[number]};
  };
  return {factor.tensor.values().data(), axis(columns), axis(rows),
          factor.is_jagged() ? kAbsentAxis : axis(0), heads};
}

}  // namespace

GroupedGemm::GroupedGemm(const Factors& factors, int heads) {
  arguments_.segments = factors.structure().segments();
  arguments_.heads = heads;
  arguments_.splits = 1;
  arguments_.merges = arguments_.segments.lengths.data == nullptr && arguments_.segments.count > 0;
}

std::optional<GroupedGemm> GroupedGemm::of(const Factors& factors, const Factor& x, const Factor& y,
                                           const Factor& result, const Tensor& bias) {
  const bool contracts = !result.is_jagged();
  if (!contracts && x.is_jagged() && y.is_jagged()) return per_row(factors, x, y, result);
  // A has the result's M and lacks its N. Where there is a choice, N is the result's contiguous
  // axis.
  const bool swaps = contracts ? result.strides[y.lacks] == 1 : !x.is_jagged();
  const Factor& a = swaps ? y : x;
  const Factor& b = swaps ? x : y;
  const int rows = contracts ? b.lacks : factors.ragged;
  const int depth = contracts ? factors.ragged : result.lacks;
  const int columns = a.lacks;
  const auto heads = merge_heads(factors, {&a, &b, &result}, {rows, depth, columns});
  if (!heads || (heads->is_summed && !contracts)) return std::nullopt;

  const bool is_transposed = !contracts && b.strides[depth] == 1;
  GroupedGemm gemm(factors, static_cast<int>(heads->extent));
  device::MatmulArguments& arguments = gemm.arguments_;
  arguments.a.grid = grid_of(a, factors.ragged, contracts ? rows : depth, heads->of(0));
  arguments.b.grid =
      grid_of(b, is_transposed ? columns : depth, is_transposed ? depth : columns, heads->of(1));
  arguments.out = grid_of(result, rows, columns, heads->of(2));
  if (bias)
    arguments.bias = {bias.data(), {arguments.out.columns.extent, bias.stride(0)}, {}, {}, {}};
  arguments.merges &= (contracts ? result : b).extents[0] == 1;
  arguments.out_in_vectors = is_in_vectors(arguments.out, factors.dtype());
  gemm.problem_ =
      codegen::MatmulProblem{factors.dtype(),
                             contracts ? MatmulForm::kContracted : MatmulForm::kSegments,
                             arguments.a.grid.columns.extent,
                             arguments.out.columns.extent,
                             is_transposed,
                             static_cast<bool>(bias),
                             is_aligned(arguments.a.grid, factors.dtype()) &&
                                 is_aligned(arguments.b.grid, factors.dtype())}
          .canonical();
  return gemm;
}

std::optional<GroupedGemm> GroupedGemm::per_row(const Factors& factors, const Factor& x,
                                                const Factor& y, const Factor& result) {
  // As in of(), N is the result's contiguous axis where possible.
  const bool swaps = result.strides[y.lacks] == 1;
  const Factor& a = swaps ? y : x;
  const Factor& b = swaps ? x : y;
  const int depth = result.lacks;
  const auto heads =
      merge_heads(factors, {&a, &b, &result}, {factors.ragged, b.lacks, depth, a.lacks});
  if (!heads) return std::nullopt;
  const auto grid = [&](const Factor& factor, int rows, int columns, MatrixGrid::Axis own_heads) {
    MatrixGrid each = grid_of(factor, rows, columns, own_heads);
    each.batch = {static_cast<int>(factor.extents[factors.ragged]), factor.strides[factors.ragged]};
    return each;
  };
  GroupedGemm gemm(factors, static_cast<int>(heads->extent));
  device::MatmulArguments& arguments = gemm.arguments_;
  arguments.a.grid = grid(a, b.lacks, depth, heads->of(0));
  arguments.b.grid = grid(b, a.lacks, depth, heads->of(1));
  arguments.out = grid(result, b.lacks, a.lacks, heads->of(2));
  arguments.out_in_vectors = is_in_vectors(arguments.out, factors.dtype());
  gemm.problem_ = codegen::MatmulProblem{factors.dtype(), MatmulForm::kRows}.canonical();
  return gemm;
}

// Not for MatmulForm::kSegments, whose count of tiles depends on the offsets.
std::int64_t GroupedGemm::tiles_of_result(int rows, int columns) const {
  const MatrixGrid& out = arguments_.out;
  return checked_jobs(
      std::int64_t{out.batch.extent} * out.heads.extent,
      ceil_div<std::int64_t>(out.rows.extent, rows) * ceil_div(out.columns.extent, columns));
}

std::int64_t GroupedGemm::max_splits() const {
  const std::int64_t tiles =
      contracts() ? tiles_of_result(codegen::kNarrowestTile, codegen::kNarrowestTile) : 0;
  if (tiles == 0) return 1;
  const std::int64_t rows = arguments_.segments.rows / arguments_.out.batch.extent;
  return std::max<std::int64_t>(1, std::min(kMaxSplitTiles / tiles, rows / kFewestSplitRows));
}

// The layout of split-K's partial results: contiguous, with rows padded to whole vectors.
MatrixGrid GroupedGemm::sums_for(std::int64_t splits) const {
  MatrixGrid sums = arguments_.out;
  sums.columns.stride = 1;
  sums.rows.stride = codegen::round_up(sums.columns.extent, device::kWidestAccess / sizeof(float));
  sums.heads.stride = sums.rows.stride * sums.rows.extent;
  sums.batch = {static_cast<int>(sums.batch.extent * splits),
                sums.heads.stride * sums.heads.extent};
  return sums;
}

// Whether, apart from the margins, it is one GEMM that cuBLAS can take.
bool GroupedGemm::is_plain_gemm() const {
  const auto is_matrix = [](const MatrixGrid& grid) {
    return grid.rows.extent > 0 && grid.columns.extent > 0 && grid.columns.stride == 1 &&
           grid.rows.stride >= grid.columns.extent;
  };
  return problem_.form != MatmulForm::kRows && arguments_.merges && arguments_.heads == 1 &&
         is_matrix(arguments_.a.grid) && is_matrix(arguments_.b.grid) && is_matrix(arguments_.out);
}

// A narrow GEMM is bound by memory, and a short one by its launches.
bool GroupedGemm::gains_from_blas() const {
  const int narrowest = problem_.dtype == DType::kFloat32 ? 64 : 512;
  return arguments_.segments.rows >= 1024 && arguments_.a.grid.columns.extent >= narrowest &&
         arguments_.out.columns.extent >= narrowest;
}

BlasGemm GroupedGemm::for_blas(std::byte* workspace, bool allows_tf32) const {
  return {.dtype = problem_.dtype,
          .a = matrix_of(arguments_.a.grid),
          .b = matrix_of(arguments_.b.grid),
          .out = matrix_of(arguments_.out),
          .out_dtype = problem_.dtype,
          .a_transposed = contracts(),
          .b_transposed = !problem_.transpose_other,
          .bias = arguments_.bias.data,
          .allows_tf32 = allows_tf32,
          .workspace = {workspace, workspace_bytes()}};
}

std::size_t GroupedGemm::workspace_bytes() const {
  if (problem_.form == MatmulForm::kRows) return 0;
  const MatrixGrid::Axis batch = sums_for(max_splits()).batch;
  const std::size_t sums = max_splits() == 1 ? 0 : batch.extent * batch.stride * sizeof(float);
  return std::max(kTicketBytes + sums, is_plain_gemm() ? BlasGemm::kFewestBytes : 0);
}

std::size_t GroupedGemm::bytes_for_any_smaller() const {
  if (problem_.form == MatmulForm::kRows) return 0;
  const MatrixGrid& out = arguments_.out;
  const std::int64_t tiles_each = std::int64_t{out.heads.extent} *
                                  ceil_div(out.rows.extent, codegen::kNarrowestTile) *
                                  ceil_div(out.columns.extent, codegen::kNarrowestTile);
  const std::int64_t matrices =
      contracts() && tiles_each > 0
          ? std::min<std::int64_t>(kMaxSplitTiles / tiles_each,
                                   arguments_.segments.rows / kFewestSplitRows)
          : 0;
  const std::size_t sums = matrices < 2 ? 0 : matrices * sums_for(1).batch.stride * sizeof(float);
  return std::max(kTicketBytes + sums, BlasGemm::kFewestBytes);
}

void GroupedGemm::prepare(Executor& executor) {
  const std::int64_t width = arguments_.a.grid.columns.extent;
  plan_ = &executor.plan_for(
      problem_, {arguments_.segments.rows, width << 32 | arguments_.out.columns.extent});
  if (plan_->is_last_resort() && problem_.transpose_other) {
    std::swap(arguments_.b.grid.rows, arguments_.b.grid.columns);
    problem_ = problem_.last_resort();
  }
  const codegen::Launch& launch = plan_->plan().launches.front();
  if (problem_.form != MatmulForm::kSegments) {
    const std::int64_t tiles = tiles_of_result(launch.rows_per_group, launch.tiles.columns);
    arguments_.splits = static_cast<int>(std::clamp<std::int64_t>(
        launch.tiles.max_workers / std::max<std::int64_t>(tiles, 1), 1, max_splits()));
    arguments_.max_jobs = checked_jobs(tiles, arguments_.splits);
  } else {
    // Each segment and margin may end in a partial tile.
    const std::int64_t ends = (arguments_.merges ? 1 : arguments_.segments.count) + 3;
    arguments_.max_jobs =
        checked_jobs(arguments_.segments.rows / launch.rows_per_group + ends,
                     std::int64_t{arguments_.heads} *
                         ceil_div(arguments_.out.columns.extent, launch.tiles.columns));
  }
  arguments_.workers = std::min<std::uint32_t>(arguments_.max_jobs, launch.tiles.max_workers);
  // Its bias needs whole vectors, in the result too.
  const bool takes_bias =
      !problem_.bias ||
      (problem_.aligned && arguments_.out_in_vectors && arguments_.bias.columns.stride == 1 &&
       reinterpret_cast<std::uintptr_t>(arguments_.bias.data) % device::kWidestAccess == 0);
  if (is_plain_gemm() && takes_bias &&
      codegen::prefers_blas(problem_.dtype, gains_from_blas(), executor.profile()))
    blas_ = executor.blas();
}

void GroupedGemm::launch(Device& device, Stream stream, std::byte* workspace, device::Fault* fault,
                         bool allows_tf32) {
  const codegen::Launch& launch = plan_->plan().launches.front();
  arguments_.a =
      operand_for(device, arguments_.a.grid, /*is_packed=*/true, launch.tiles.a_box_rows);
  arguments_.b = operand_for(device, arguments_.b.grid, contracts(), launch.tiles.b_box_rows);
  arguments_.fault = fault;
  if (arguments_.splits > 1) arguments_.sums = sums_for(arguments_.splits);
  if (arguments_.splits > 1) arguments_.sums.data = workspace + kTicketBytes;
  if (problem_.form != MatmulForm::kRows && arguments_.max_jobs > arguments_.workers)
    arguments_.tickets = reinterpret_cast<device::u32*>(workspace);
  Launcher kernels(*plan_, stream);
  arguments_.follows_blas = blas_ != nullptr;
  if (blas_ != nullptr) kernels.multiply(*blas_, for_blas(workspace, allows_tf32));
  if (arguments_.tickets != nullptr) device.zero(arguments_.tickets, sizeof(device::u32), stream);
  kernels.enqueue(launch, arguments_.workers, &arguments_);
  if (arguments_.splits == 1) return;
  const MatrixGrid& out = arguments_.out;
  kernels.launch(
      codegen::MatmulRole::kSumSplits,
      std::int64_t{out.batch.extent} * out.heads.extent * out.rows.extent * out.columns.extent,
      arguments_);
}

}  // namespace kiln::runtime
