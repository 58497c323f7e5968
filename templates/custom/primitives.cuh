// The primitives that a user's kernel gets from <kiln/primitives.cuh>. Their names are kept from
// release to release, and docs/custom-operators.md describes them.
#pragma once

#include "templates/common/lanes.cuh"
#include "templates/common/pack.cuh"

namespace kiln {

using device::Floats;

namespace device {

template <class T>
struct Stored {
  using Type = T;
};

template <class T>
struct Stored<Float16<T>> {
  using Type = T;
};

}  // namespace device

template <int kCount, class T>
KILN_DEVICE Floats<kCount> load(const T* address) {
  using Pack = device::Pack<typename device::Stored<T>::Type, kCount>;
  return Pack{*reinterpret_cast<const decltype(Pack::bits)*>(address)}.unpack();
}

template <int kCount, class T>
KILN_DEVICE void store(T* address, const Floats<kCount>& values) {
  using Pack = device::Pack<typename device::Stored<T>::Type, kCount>;
  *reinterpret_cast<decltype(Pack::bits)*>(address) = Pack::round(values).bits;
}

template <class T, class Combine>
KILN_DEVICE T warp_reduce(T value, Combine combine) {
  return device::reduce_lanes<device::kWarpSize>(value, combine);
}

template <class T, class Combine>
KILN_DEVICE T block_reduce(T value, Combine combine) {
  static_assert(sizeof(T) > 0 && device::Launch::kThreads % device::kWarpSize == 0,
                "block_reduce needs whole warps");
  constexpr int kWarps = device::Launch::kThreads / device::kWarpSize;
  value = warp_reduce(value, combine);
  if constexpr (kWarps > 1) {
    T* const partials = device::static_shared<T, kWarps>();
    if (device::lane_index() == 0) partials[device::warp_index()] = value;
    device::sync_block();  // Every warp has written its own.
    value = partials[0];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) value = combine(value, partials[warp]);
    device::sync_block();  // They have been read, so another call may write them.
  }
  return value;
}

KILN_DEVICE int cluster_rank() { return blockIdx.x % device::Launch::kCluster; }

KILN_DEVICE void cluster_sync() {
  if constexpr (device::Launch::kCluster == 1) {
    device::sync_block();
  } else {
    device::cluster_arrive();
    device::cluster_wait();
  }
}

template <class T>
KILN_DEVICE T* in_block(T* shared, int rank) {
  if constexpr (device::Launch::kCluster == 1) return shared;
  return device::in_block(shared, rank);
}

}  // namespace kiln
