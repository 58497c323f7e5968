// Entry points, thread indices and programmatic dependent launch.
#pragma once

#include "templates/host/machine.cuh"

#define KILN_RARE [[gnu::noinline]] inline

#define KILN_KERNEL(name, Kernel, Spec)                                         \
  extern "C" void name(const void* arguments) {                                 \
    Kernel<Spec>::run(*static_cast<const Kernel<Spec>::Arguments*>(arguments)); \
  }

namespace kiln::device {

KILN_DEVICE int thread_index() { return host::port().identity.thread; }
KILN_DEVICE u32 block_index() { return host::port().identity.block; }
KILN_DEVICE void sync_block() { host::ask(host::SyncBlock{}); }

// A kernel ends before the next one starts.
KILN_DEVICE void pdl_launch_dependents() {}
KILN_DEVICE void pdl_wait() {}

}  // namespace kiln::device
