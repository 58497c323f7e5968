#pragma once

#include "runtime/host/machine/cluster.h"

namespace kiln::runtime::host {

// Throws KILN_DEVICE_ERROR, with a line for each place where the cluster's threads are stuck.
[[noreturn]] void report_deadlock(const Cluster& cluster);

}  // namespace kiln::runtime::host
