#include "runtime/cache/recipe.h"

#include <fmt/format.h>

#include "runtime/cache/source_digest.h"

namespace kiln::runtime {

Recipe::Recipe(const codegen::KernelSpec& spec, const Compiler& compiler, std::string_view arch)
    : compiler(&compiler),
      label(fmt::format("{} for {}", spec.entry_point, arch)),
      source(emit_source(spec)),
      files(spec.files),
      key(Digest::of(
          {SourceDigests::for_arch(arch).of(source, files.get()).hex(), compiler.identity()})) {}

}  // namespace kiln::runtime
