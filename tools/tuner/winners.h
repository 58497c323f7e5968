#pragma once

#include "runtime/tuning/entry.h"

namespace kiln::tuner {

// What is worth shipping: the entries that have a winner which this release can use, without their
// trials and ceilings.
runtime::TuningTable winners_of(const runtime::TuningTable& entries);

}  // namespace kiln::tuner
