// Emulates thread block clusters.
#pragma once

#include "templates/host/kernel.cuh"

namespace kiln::device {

KILN_DEVICE void cluster_arrive() { host::ask(host::ClusterArrive{}); }
KILN_DEVICE void cluster_wait() { host::ask(host::ClusterWait{}); }

// One core runs the whole cluster, so every access is published at once.
KILN_DEVICE void cluster_arrive_relaxed() { cluster_arrive(); }

template <class T>
KILN_DEVICE T* in_block(T* shared, int rank) {
  return static_cast<T*>(host::ask(host::RemoteShared{shared, sizeof(T), rank}).remote);
}

}  // namespace kiln::device
