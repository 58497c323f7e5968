// A tuning table as JSON. docs/formats.md gives the format.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runtime/tuning/entry.h"

namespace kiln::runtime {

// Blank text is an empty table. Throws std::invalid_argument, with the number of the entry.
TuningTable parse_table(std::string_view text);

// For a runtime, which needs none of them, though they are nearly all of the text.
TuningTable parse_table_without_trials(std::string_view text);

// With a line for each entry, to be searched and compared.
std::string format_table(const TuningTable& table);

// The same in two steps, so that a writer can keep the text of the entries that have not changed.
std::string format_entry(const TuningEntry& entry);
std::string join_entries(std::span<const std::string> entries);

}  // namespace kiln::runtime
