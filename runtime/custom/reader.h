// Reads and checks an operator's declaration, and gathers its source.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "codegen/custom/declaration.h"
#include "codegen/custom/source.h"
#include "runtime/cache/trust.h"

namespace kiln::runtime {

inline constexpr const char* kDeclarationFile = "operator.json";
inline constexpr int kDeclarationVersion = 1;
inline constexpr std::size_t kMaxDeclarationBytes = 64 << 10;

// Throws std::invalid_argument that names the member.
codegen::custom::Declaration parse_declaration(std::string_view text,
                                               const codegen::custom::FileReader& read);

// Throws std::invalid_argument that names the file. With a `trust`, each file must have it.
codegen::custom::Declaration read_operator(const std::filesystem::path& folder, const Trust* trust);

}  // namespace kiln::runtime
