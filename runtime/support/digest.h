#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace kiln::runtime {

// XXH3-128. It detects accidents and not attacks, against which a cache has its permissions.
struct Digest {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  // The boundaries between the parts count too.
  static Digest of(std::initializer_list<std::string_view> parts);

  std::string hex() const;
  bool operator==(const Digest&) const = default;

  struct Hash {
    std::size_t operator()(const Digest& digest) const { return digest.low; }
  };
};

}  // namespace kiln::runtime
