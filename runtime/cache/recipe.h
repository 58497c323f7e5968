#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/kernel_spec.h"
#include "runtime/support/digest.h"
#include "runtime/target/compiler.h"

namespace kiln::runtime {

// All that is needed to find a kernel's binary or to make it. The compiler must outlive it.
struct Recipe {
  Recipe(const codegen::KernelSpec& spec, const Compiler& compiler, std::string_view arch);

  const Compiler* compiler;
  std::string label;
  std::string source;
  Digest key;  // Of the source, its headers, the architecture and the flags.
};

// Covers `source` and the headers that it can reach, so that a change to one operator's templates
// leaves the others' kernels in users' caches.
Digest digest_of_source(std::string_view source, std::span<const codegen::Header> headers);

}  // namespace kiln::runtime
