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

std::string emit_source(const KernelSpec& spec) {
  return fmt::format(R"(#include "templates/{}"

using namespace kiln::device;

struct Spec {{
  static constexpr int kThreads = {};
  static constexpr int kResidentBlocks = {};
  {}
}};

KILN_KERNEL({}, {}, Spec)
)",
                     spec.header, spec.threads, spec.resident_blocks,
                     fmt::join(spec.declarations, "\n  "), spec.entry_point, spec.instance);
}

std::span<const Header> embedded_headers() {
  static constexpr auto kHeaders = std::to_array<Header>({
#include "templates/embedded.inc"
  });
  return kHeaders;
}

}  // namespace kiln::codegen
