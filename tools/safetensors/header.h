// The header of a safetensors file: its length in eight bytes, then JSON that lists the tensors.
// Their data follows, with no gaps.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::safetensors {

inline constexpr std::size_t kLengthBytes = 8;
inline constexpr std::size_t kMaxHeaderBytes = std::size_t{16} << 20;

struct Entry {
  std::string dtype;  // As the format spells it, such as "BF16".
  std::vector<std::int64_t> shape;
  std::size_t begin = 0;  // Counted from the end of the header.
  std::size_t end = 0;
};

using Header = std::map<std::string, Entry, std::less<>>;

// Nothing for a type that Kiln cannot describe. Such tensors may be in a file, but not be read.
std::optional<DLDataType> to_dlpack(std::string_view dtype);
std::string from_dlpack(DLDataType dtype);

// Checks the JSON in `text` against the `data_bytes` that follow it. Throws std::invalid_argument.
Header parse_header(std::string_view text, std::size_t data_bytes);

// With its length in front, and padded so that the data starts at a multiple of eight bytes.
std::string encode_header(const Header& header);

}  // namespace kiln::safetensors
