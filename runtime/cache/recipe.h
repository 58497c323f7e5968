#pragma once

#include <memory>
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
  std::shared_ptr<const codegen::SourceFiles> files;
  Digest key;  // Of the code in the source and its headers, the architecture and the flags.
};

}  // namespace kiln::runtime
