#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace kiln::runtime {

// Members whose arrays or objects are checked for syntax but left empty, to save time and memory.
struct SkippedMember {
  std::string_view name;
  std::size_t depth = 0;  // 1 for a member of the root.
};

// Throws std::invalid_argument if `text` is not JSON in UTF-8, gives a member twice, or nests
// deeper than `max_depth`.
nlohmann::json parse_json(std::string_view text, int max_depth, SkippedMember skipped = {});

// The parser's complaint, as a message for users.
std::string describe_json_error(const nlohmann::json::exception& error, bool with_position);

}  // namespace kiln::runtime
