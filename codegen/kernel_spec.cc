#include "codegen/kernel_spec.h"

#include <fmt/format.h>

#include <array>

namespace kiln::codegen {

void KernelSpec::set_type(std::string_view name, DType dtype) {
  declarations.push_back(fmt::format("using {} = {};", name, source_type(dtype)));
}

void KernelSpec::set_flag(std::string_view name, bool value) {
  declarations.push_back(fmt::format("static constexpr bool {} = {};", name, value));
}

void KernelSpec::set_number(std::string_view name, int value) {
  declarations.push_back(fmt::format("static constexpr int {} = {};", name, value));
}

void KernelSpec::set_enum(std::string_view name, std::string_view enumerator) {
  declarations.push_back(fmt::format("static constexpr auto {} = {};", name, enumerator));
}

// Each kernel has a namespace, so that the sources of a plan can be compiled as one file.
std::string emit_source(const KernelSpec& spec) {
  if (!spec.source.empty()) return spec.source;
  return fmt::format(R"(#include "templates/{header}"

namespace kiln::device::{entry_point}_source {{

struct Spec {{
  static constexpr int kThreads = {threads};
  static constexpr int kResidentBlocks = {resident_blocks};
  {declarations}
}};

KILN_KERNEL({entry_point}, {instance}, Spec)

}}
)",
                     fmt::arg("header", spec.header), fmt::arg("entry_point", spec.entry_point),
                     fmt::arg("instance", spec.instance), fmt::arg("threads", spec.threads),
                     fmt::arg("resident_blocks", spec.resident_blocks),
                     fmt::arg("declarations", fmt::join(spec.declarations, "\n  ")));
}

std::span<const Header> embedded_headers() {
  // Not constexpr: Clang gives up on counting so many characters.
  static const auto headers = std::to_array<Header>({
#include "templates/embedded.inc"
  });
  return headers;
}

std::vector<Header> headers_with(const SourceFiles* files) {
  std::vector<Header> headers(embedded_headers().begin(), embedded_headers().end());
  if (files == nullptr) return headers;
  for (const SourceFile& file : *files) headers.push_back({file.path, file.text});
  return headers;
}

}  // namespace kiln::codegen
