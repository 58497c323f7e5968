// A digest of just the code that a target compiles, so that a release keeps the cached kernels and
// the tuning of all that it has not changed.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/kernel_spec.h"
#include "runtime/support/digest.h"
#include "runtime/support/once_map.h"

namespace kiln::runtime {

// It leaves out comments, the amount of white space, the other side of each `#ifdef KILN_HOST`, and
// the headers that the source does not reach. No other condition is evaluated, and an include in
// any form but the usual one reaches every header: a digest may cover too much, but never too
// little.
class SourceDigests {
 public:
  // The headers must outlive it.
  SourceDigests(std::span<const codegen::Header> headers, bool is_host)
      : headers_(headers), is_host_(is_host) {}

  // Over the embedded headers.
  static const SourceDigests& for_arch(std::string_view arch);

  // `files` are a user's. On the host their comments count too, as its reports give lines.
  Digest of(std::string_view source, const codegen::SourceFiles* files = nullptr) const;

 private:
  struct File {
    Digest code;
    std::vector<std::size_t> includes;
  };

  File read(std::string_view text, std::span<const codegen::SourceFile> own = {}) const;
  void mark_reached(const File& file, std::vector<const File*>& reached) const;

  std::span<const codegen::Header> headers_;
  bool is_host_;
  mutable OnceMap<std::size_t, File> files_;  // A first call reads only those that it reaches.
};

}  // namespace kiln::runtime
