#include "runtime/cache/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace kiln::runtime {
namespace {

// Conditions are not evaluated, and an include in any form but the usual one reaches every header:
// a key may cover too much, but never too little.
void mark_reached(std::string_view text, std::span<const codegen::Header> headers,
                  std::vector<bool>& reached) {
  constexpr std::string_view kDirective = "include";
  constexpr auto kNowhere = std::string_view::npos;
  for (std::size_t hash = text.find('#'); hash != kNowhere; hash = text.find('#')) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t", hash + 1)));
    if (!text.starts_with(kDirective)) continue;
    const std::string_view rest = text.substr(kDirective.size());
    const std::string_view path =
        rest.starts_with(" \"") ? rest.substr(2, rest.find('"', 2) - 2) : "";
    const auto header = std::ranges::find(headers, path, &codegen::Header::path);
    if (header == headers.end()) {
      reached.assign(headers.size(), true);
    } else if (!reached[header - headers.begin()]) {
      reached[header - headers.begin()] = true;
      mark_reached(header->text, headers, reached);
    }
  }
}

}  // namespace

Digest digest_of_source(std::string_view source, std::span<const codegen::Header> headers) {
  std::vector<bool> reached(headers.size());
  mark_reached(source, headers, reached);
  Digest digest = Digest::of({source});
  for (std::size_t i = 0; i < headers.size(); ++i) {
    if (reached[i]) digest = Digest::of({digest.hex(), headers[i].path, headers[i].text});
  }
  return digest;
}

Recipe::Recipe(const codegen::KernelSpec& spec, const Compiler& compiler, std::string_view arch)
    : compiler(&compiler),
      label(fmt::format("{} for {}", spec.entry_point, arch)),
      source(emit_source(spec)),
      key(Digest::of(
          {digest_of_source(source, codegen::embedded_headers()).hex(), compiler.identity()})) {}

}  // namespace kiln::runtime
