// The C functions of users' own operators.
#include "kiln/custom.h"

#include <filesystem>
#include <optional>
#include <string>

#include "runtime/api/boundary.h"
#include "runtime/custom/reader.h"

using namespace kiln::runtime;

namespace {

kiln::codegen::custom::Declaration declaration_in(const kiln_operator_source& source) {
  if ((source.folder != nullptr) == (source.declaration != nullptr))
    reject("exactly one of folder and declaration must be given");
  if (source.folder != nullptr) return read_operator(source.folder, nullptr);
  const auto read = [&](const std::string& path) -> std::optional<std::string> {
    for (const char* const* file = source.files; file != nullptr && *file != nullptr; file += 2) {
      const char* const text = &required("the text of a file", file[1]);
      if (std::filesystem::path(*file).lexically_normal() == path) return text;
    }
    return std::nullopt;
  };
  return on_behalf_of(kDeclarationFile,
                      [&] { return parse_declaration(source.declaration, read); });
}

}  // namespace

kiln_status kiln_register_operator(kiln_runtime* runtime, const kiln_operator_source* source,
                                   const char** name) {
  return guarded([&] {
    const CustomOperator& op =
        required("runtime", runtime).catalog.add(declaration_in(read_struct("source", source)));
    if (name != nullptr) *name = op.declaration()->name.c_str();
  });
}

kiln_status kiln_custom(kiln_runtime* runtime, const kiln_custom_args* args,
                        const kiln_call* call) {
  return guarded([&] {
    const kiln_custom_args given = read_struct("args", &required("args", args));
    const CustomOperator& op = required("runtime", runtime).catalog.at(&required("op", given.op));
    on_behalf_of(op.name(), [&] {
      CustomCall(op.declaration(), given.inputs)
          .launch(*runtime, given.outputs, read_struct("call", call));
    });
  });
}

kiln_status kiln_describe_operator(kiln_runtime* runtime, const char* op, const char** json) {
  return guarded([&] {
    required("json", json) =
        required("runtime", runtime).catalog.at(&required("op", op)).description().c_str();
  });
}
