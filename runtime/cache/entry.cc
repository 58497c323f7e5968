#include "runtime/cache/entry.h"

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

namespace kiln::runtime {
namespace {

struct Header {
  std::array<char, 12> magic = {"KILN-KERNEL"};
  std::uint32_t version = 1;
  Digest key;
  std::uint64_t binary_bytes = 0;
  Digest checksum;
};
static_assert(std::has_unique_object_representations_v<Header>);
static_assert(std::endian::native == std::endian::little);

std::string header_for(const Digest& key, std::string_view binary) {
  const Header header{.key = key, .binary_bytes = binary.size(), .checksum = Digest::of({binary})};
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

}  // namespace

std::string encode_entry(const Digest& key, std::string_view binary) {
  return header_for(key, binary).append(binary);
}

std::optional<std::string_view> decode_entry(const Digest& key, std::string_view bytes) {
  if (bytes.size() <= sizeof(Header)) return std::nullopt;
  const std::string_view binary = bytes.substr(sizeof(Header));
  if (!bytes.starts_with(header_for(key, binary))) return std::nullopt;
  return binary;
}

}  // namespace kiln::runtime
