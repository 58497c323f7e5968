#include "runtime/support/json.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace kiln::runtime {
namespace {

// The parser's message ends with the text that it could not read, which can be any length.
constexpr std::size_t kMessageLength = 200;

// Before parsing, which would build the whole tree first.
void check_depth(std::string_view text, int max_depth) {
  int depth = 0;
  bool in_string = false;
  bool escaped = false;
  for (const char c : text) {
    if (std::exchange(escaped, false)) continue;
    if (c == '"') in_string = !in_string;
    if (in_string) {
      escaped = c == '\\';
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > max_depth) {
      throw std::invalid_argument(fmt::format("the JSON nests more than {} deep", max_depth));
    }
  }
}

}  // namespace

nlohmann::json parse_json(std::string_view text, int max_depth) {
  check_depth(text, max_depth);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    throw std::invalid_argument(describe_json_error(error, /*with_position=*/true));
  }
}

std::string describe_json_error(const nlohmann::json::exception& error, bool with_position) {
  std::string_view message = error.what();
  message.remove_prefix(message.find(' ') + 1);  // Its first word is the library's own code.
  if (!with_position && message.starts_with("parse error at"))
    message.remove_prefix(message.find(": ") + 2);
  return fmt::format("not valid JSON: {}", message.substr(0, kMessageLength));
}

}  // namespace kiln::runtime
