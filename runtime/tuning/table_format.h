// A tuning table as JSON. docs/tuning.md gives the format.
#pragma once

#include <string>
#include <string_view>

#include "runtime/tuning/entry.h"

namespace kiln::runtime {

// Blank text is an empty table. Throws std::invalid_argument, with the number of the entry.
TuningTable parse_table(std::string_view text);

// With a line for each fact and each trial, to be read and compared.
std::string format_table(const TuningTable& table);

}  // namespace kiln::runtime
