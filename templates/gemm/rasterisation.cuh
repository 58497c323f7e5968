// An order for a product's tiles.
#pragma once

#include "templates/common/numeric.cuh"

namespace kiln::device {

struct TileIndex {
  u32 down;
  u32 across;
};

// Tiles run down a band of kBand and then across, so that a wave covers a near square, whose
// operands the L2 cache can share out.
template <int kBand>
KILN_DEVICE TileIndex in_bands(u32 index, u32 down, u32 across) {
  const u32 band_top = index / (kBand * across) * kBand;
  const u32 in_band = index - band_top * across;
  const u32 height = min<u32>(kBand, down - band_top);
  return {band_top + in_band % height, in_band / height};
}

}  // namespace kiln::device
