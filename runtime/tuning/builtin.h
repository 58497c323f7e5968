#pragma once

#include "runtime/tuning/entry.h"

namespace kiln::runtime {

// The table that ships in the library: builtin.json, parsed when a process first needs it.
const TuningTable& builtin_table();

}  // namespace kiln::runtime
