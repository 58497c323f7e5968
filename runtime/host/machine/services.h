// What the requests of templates/host/port.h do, and the rules that they enforce.
#pragma once

#include "runtime/host/machine/cluster.h"

namespace kiln::runtime::host {

enum class Turn {
  kContinues,
  kEnds,          // The thread waits.
  kWasFruitless,  // It only found that it must go on waiting.
};

// Serves the request in the port, while the thread's frames are on the stack.
Turn serve(Cluster& cluster, Thread& thread, const device::host::Port& port);

// Takes a thread whose kernel has returned out of its barriers.
void retire(Cluster& cluster, Thread& thread);

}  // namespace kiln::runtime::host
