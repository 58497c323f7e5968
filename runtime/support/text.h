// The text files that users supply: manifests, GPU profiles and tuning tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace kiln::runtime {

inline constexpr std::size_t kMaxTextBytes = std::size_t{16} << 20;

struct Text {
  std::string utf8;  // With no byte order mark.
  bool was_utf16 = false;
};

// A pipe or a terminal may keep its reader waiting, which a runtime must not risk.
enum class Pipes : std::uint8_t { kRefuse, kRead };

// The file is UTF-16 if it starts with that byte order mark, and otherwise UTF-8. Throws
// std::system_error if it cannot be read, and std::invalid_argument, whose message calls it "it",
// if it is too large or is no text.
Text read_text(const std::filesystem::path& file, Pipes pipes);

}  // namespace kiln::runtime
