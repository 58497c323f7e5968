#pragma once

#include <string>
#include <string_view>

namespace kiln::runtime {

// JSON that a user supplies.
struct Document {
  std::string name;  // For messages.
  std::string text;
};

// `source` is the text itself if it starts with { or [, and otherwise names a file or a pipe.
// `kind` says what it should be. Throws std::invalid_argument.
Document read_document(std::string_view kind, const std::string& source);

// Refuses any format version but the one that this release knows.
void check_version(std::string_view given, int known);

}  // namespace kiln::runtime
