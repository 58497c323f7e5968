// Thread block clusters and distributed shared memory, on sm_90 and later. A cluster is a run of
// consecutive blocks.
#pragma once

#include "templates/device/kernel.cuh"

namespace kiln::device {

// The cluster barrier is split: every thread alternates between arrive and wait. Memory accesses
// made before all threads arrived are visible after the wait.
KILN_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
KILN_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }

// Arrives without publishing this thread's accesses, which is cheaper.
KILN_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;"); }

// Maps a pointer to the same offset in the shared memory of block `rank` of the cluster. It is
// valid only from when that block is known to have started until it may have exited.
template <class T>
KILN_DEVICE T* in_block(T* shared, int rank) {
  T* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(shared), "r"(rank));
  return remote;
}

}  // namespace kiln::device
