// The dropout mask, from a counter-based generator (SplitMix64 and MurmurHash3, not Philox). A
// weight's random word depends only on the seed, offset, query, head and key, so every pass
// recomputes the same mask however its scores are laid out.
#pragma once

#include "templates/expression/functions.cuh"
#include "templates/ops/jagged_attention/arguments.h"

namespace kiln::device {

// The random word that all of a query's weights start from. `row` indexes the packed queries.
KILN_DEVICE u32 dropout_word(const AttentionArguments& arguments, int row, int head) {
  const Dropout& dropout = arguments.dropout;
  const i64 seed = dropout.state != nullptr ? dropout.state[0] : dropout.seed;
  const i64 offset = dropout.state != nullptr ? dropout.state[1] : dropout.offset;
  const i64 stream = random_bits(random_bits(0, seed), offset);
  return static_cast<u32>(random_bits(stream, i64{row} * arguments.query_heads + head));
}

// Hashes the query's word and the key's position with MurmurHash3's finaliser. Its last shift is
// left out, as it does not change the high bits, which decide the comparison.
KILN_DEVICE bool survives(const Dropout& dropout, u32 query_word, int key) {
  u32 x = query_word + static_cast<u32>(key) * 0x9e3779b9U;
  x = (x ^ x >> 16) * 0x85ebca6bU;
  x = (x ^ x >> 13) * 0xc2b2ae35U;
  return x >= dropout.threshold;
}

}  // namespace kiln::device
