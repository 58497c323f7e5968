// The bytes of one cache file. docs/cache.md gives the layout.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/support/digest.h"

namespace kiln::runtime {

inline constexpr std::size_t kMaxEntryBytes = std::size_t{256} << 20;

std::string encode_entry(const Digest& key, std::string_view binary);

// The binary inside `bytes`, if they are a whole entry for `key`.
std::optional<std::string_view> decode_entry(const Digest& key, std::string_view bytes);

}  // namespace kiln::runtime
