#pragma once

#include <string>

#include "runtime/tuning/entry.h"

namespace kiln::tuner {

// One HTML page that needs no other file and runs no script.
std::string report_of(const runtime::TuningTable& entries);

}  // namespace kiln::tuner
