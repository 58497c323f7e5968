#include "runtime/ops/jagged_attention/workspace.h"

#include <algorithm>
#include <utility>

#include "codegen/arithmetic.h"
#include "codegen/ops/jagged_attention/decode.h"
#include "codegen/ops/jagged_attention/pass.h"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::runtime {
namespace {

constexpr std::size_t kTicketBytes = 32;  // A word for each role that draws them.
constexpr int kFragmentRows = 16;

// As tile_number() in job.cuh counts them.
std::size_t tiles_in(std::int64_t rows, int tile_rows, std::int64_t segments) {
  return rows / tile_rows + segments;
}

// A keys pass ends with a tail in which its last long jobs run alone. Splitting a group's heads
// shortens it, but every job then has partial sums to pass on. Times are in steps, and the GPU is
// taken to be an H100, so that every GPU adds in the same order.
int best_splits(const AttentionSizes& sizes) {
  constexpr double kMultiprocessors = 132;
  constexpr double kStepRows = 64;
  constexpr double kStepsPerPartial = 2.5;
  constexpr double kExposedShare = 0.6;
  constexpr int kMaxSplits = 32;
  const int group = sizes.query_heads / sizes.key_heads;
  const double jobs =
      static_cast<double>(sizes.key_rows) * sizes.key_heads / codegen::kFusedTileRows;
  const double steps = static_cast<double>(sizes.queries_per_key()) / kStepRows;
  // The last segment's own shorter jobs fill some of the tail.
  const double filled = jobs / static_cast<double>(sizes.segments) * group / 2 / kMultiprocessors;
  const auto cost = [&](int splits) {
    return kExposedShare * steps * std::max(codegen::ceil_div(group, splits) - filled, 0.0) +
           (splits > 1 ? kStepsPerPartial * std::max(jobs * splits / kMultiprocessors, 1.0) : 0);
  };
  int best = 1;
  for (int splits = 2; splits <= std::min(group, kMaxSplits); ++splits) {
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

AttentionWorkspace lay_out(const AttentionSizes& sizes, bool is_fused, int splits) {
  const codegen::AttentionForm& form = sizes.form;
  const int step_rows = codegen::fused_step_rows(form.head_size, form.value_size);
  const std::size_t query_tiles =
      is_fused ? tiles_in(sizes.query_rows, step_rows, sizes.segments) * sizes.query_heads : 0;
  const std::size_t key_tiles =
      splits > 1 ? tiles_in(sizes.key_rows, kFragmentRows, sizes.segments) * sizes.key_heads : 0;
  const bool has_deltas = form.backward && form.activation == codegen::Activation::kSoftmax;

  AttentionWorkspace layout = {.is_fused = is_fused, .splits = splits, .bytes = kTicketBytes};
  const auto take = [&](std::size_t bytes) {
    if (bytes > 0 && (is_fused || splits > 1))
      layout.bytes = codegen::round_up<std::size_t>(layout.bytes, device::kLineBytes);
    return std::exchange(layout.bytes, layout.bytes + bytes);
  };
  layout.turns = take(query_tiles * sizeof(device::u32));
  layout.arrivals = take(2 * key_tiles * sizeof(device::u64));
  layout.counter_bytes = layout.bytes;
  layout.deltas = take(has_deltas ? sizes.query_rows * sizes.query_heads * sizeof(float) : 0);
  layout.query_sums = take(query_tiles * step_rows * form.head_size * sizeof(float));
  // A plan in whole lines may serve the call.
  const int width = codegen::round_up(form.head_size, 64) + codegen::round_up(form.value_size, 64);
  layout.partials = take(key_tiles * splits * kFragmentRows * width * sizeof(float));
  return layout;
}

AttentionWorkspace lay_out_decode(const AttentionSizes& sizes, int pieces) {
  AttentionWorkspace layout = {.decodes = true, .max_pieces = pieces, .bytes = kTicketBytes};
  const auto take = [&](std::size_t bytes) {
    return std::exchange(layout.bytes,
                         codegen::round_up<std::size_t>(layout.bytes + bytes, device::kLineBytes));
  };
  layout.first_jobs = take((sizes.segments + 1) * sizeof(device::i32));
  layout.places = take(sizes.segments * sizeof(device::DecodePlace));
  layout.split = take(sizeof(device::SplitSegments));
  layout.split_numbers = take(sizes.segments * sizeof(device::u32));
  // A plan in whole lines may serve the call.
  const std::size_t words = codegen::round_up(sizes.form.value_size, 64) + 2;
  layout.partials = take(words * pieces * kFragmentRows * sizeof(float));
  return layout;
}

// As many as the keys could be cut into.
int useful_pieces(const AttentionSizes& sizes) {
  const std::int64_t heads = sizes.query_heads / sizes.key_heads;
  const std::int64_t queries = std::min<std::int64_t>(sizes.query_rows, device::kDecodeRows);
  const double pieces = (static_cast<double>(sizes.key_rows) / device::kFewestPieceRows + 1) *
                        static_cast<double>(codegen::ceil_div(queries * heads, kFragmentRows)) *
                        sizes.key_heads;
  return static_cast<int>(std::min<double>(2 * pieces, codegen::kMaxDecodePieces));
}

}  // namespace

std::int64_t AttentionSizes::decode_tiles() const {
  const std::int64_t queries = std::min(query_rows, segments * device::kDecodeRows);
  return queries * query_heads / kFragmentRows + std::min(segments, queries) * key_heads;
}

std::int64_t AttentionSizes::queries_per_key() const {
  return std::min(query_rows / std::max<std::int64_t>(segments, 1), window);
}

std::int64_t AttentionSizes::keys_per_query() const {
  return std::min(key_rows / std::max<std::int64_t>(segments, 1), window);
}

AttentionWorkspace AttentionWorkspace::within(std::size_t limit, const AttentionSizes& sizes,
                                              bool may_fuse) {
  if (sizes.form.backward && sizes.segments > 0 && sizes.key_heads > 0) {
    const int splits = best_splits(sizes);
    for (const auto& [is_fused, count] : {std::pair(may_fuse, splits), {false, splits}}) {
      const AttentionWorkspace layout = lay_out(sizes, is_fused, count);
      if (layout.bytes <= limit) return layout;
    }
  }
  // The decode pass's rows and jobs are counted in 32 bits.
  if (sizes.form.cached && sizes.query_rows > 0 && sizes.segments > 0 && sizes.key_heads > 0 &&
      sizes.query_heads <= 1 << 20 && sizes.decode_tiles() <= 1 << 30) {
    for (int pieces = useful_pieces(sizes);; pieces /= 2) {
      const AttentionWorkspace layout = lay_out_decode(sizes, pieces);
      if (layout.bytes <= limit) return layout;
      if (pieces == 0) break;
    }
  }
  return lay_out(sizes, /*is_fused=*/false, /*splits=*/1);
}

}  // namespace kiln::runtime
