// The bytes of one cache file. docs/formats.md gives the layout.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

namespace kiln::runtime {

inline constexpr std::size_t kMaxEntryBytes = std::size_t{256} << 20;

struct Entry {
  std::string key;
  std::string label;  // One line that tells people what the kernel is.
  std::string binary;

  bool operator==(const Entry&) const = default;
};

// The message completes a sentence that starts with the file's name.
class BadEntry : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

// It is intact, and a later release that shares the directory may want it.
class LaterFormat : public BadEntry {
 public:
  using BadEntry::BadEntry;
};

// It may be intact, but someone who is not trusted could have written it.
class Untrusted : public BadEntry {
 public:
  using BadEntry::BadEntry;
};

std::string encode_entry(const Entry& entry);

// Throws BadEntry.
Entry decode_entry(std::string_view bytes);

}  // namespace kiln::runtime
