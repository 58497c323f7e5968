// How a call uses its workspace. It does more with a larger one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codegen/ops/jagged_attention/problem.h"

namespace kiln::runtime {

// All that the host knows of a call's size.
struct AttentionSizes {
  codegen::AttentionForm form;  // Canonical.
  std::int64_t segments;
  std::int64_t query_rows;
  std::int64_t key_rows;
  int query_heads;
  int key_heads;
  std::int64_t window;  // The most keys that a query can see.

  // About how many queries a key is streamed, and how many keys a query.
  std::int64_t queries_per_key() const;
  std::int64_t keys_per_query() const;

  // No fewer than the decode pass's tiles of packed queries, over all the segments and heads.
  std::int64_t decode_tiles() const;
};

// Offsets in bytes. The counters come first, and must start as zeros.
struct AttentionWorkspace {
  // The best that fits in `limit`, or else the smallest. It depends on nothing else, so that
  // neither do the results' bits.
  static AttentionWorkspace within(std::size_t limit, const AttentionSizes& sizes, bool may_fuse);

  bool is_fused = false;
  int splits = 1;  // Of each group of query heads.
  bool decodes = false;
  int max_pieces = 0;  // The decode pass's partial results.

  std::size_t turns = 0;
  std::size_t arrivals = 0;
  std::size_t counter_bytes = 0;
  std::size_t deltas = 0;
  std::size_t query_sums = 0;
  std::size_t first_jobs = 0;
  std::size_t places = 0;
  std::size_t split = 0;
  std::size_t split_numbers = 0;
  std::size_t partials = 0;
  std::size_t bytes = 0;
};

}  // namespace kiln::runtime
