// Grouped rasterisation (threadblock swizzle) of a GEMM's output tiles, for reuse in L2.
#pragma once

#include "templates/common/numeric.cuh"

namespace kiln::device {

struct TileIndex {
  u32 down;
  u32 across;
};

// Maps a linear index to one of `down` x `across` tiles. It runs down a band of kBand tiles along M
// (Triton's GROUP_M) before it moves along N, so that a wave covers a near square and shares its
// operands through L2.
template <int kBand>
KILN_DEVICE TileIndex rasterise(u32 index, u32 down, u32 across) {
  const u32 band_top = index / (kBand * across) * kBand;
  const u32 in_band = index - band_top * across;
  const u32 height = min<u32>(kBand, down - band_top);
  return {band_top + in_band % height, in_band / height};
}

}  // namespace kiln::device
