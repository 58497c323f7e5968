#include "runtime/host/host_compiler.h"

#include <fmt/format.h>

#include <vector>

#include "codegen/kernel_spec.h"
#include "runtime/host/jit_library.h"
#include "runtime/support/digest.h"
#include "runtime/target/device.h"

namespace kiln::runtime {

HostCompiler::HostCompiler()
    : jit_(*JitLibrary::get().functions),
      identity_(fmt::format("{} llvm-{} {}", KILN_JIT_SYMBOL, jit_.llvm_version, jit_.settings)) {}

std::string HostCompiler::version() const { return fmt::format("llvm-{}", jit_.llvm_version); }

Compiled HostCompiler::compile(const std::string& source, const codegen::SourceFiles* files) const {
  std::vector<kiln_jit_header> headers;
  for (const codegen::Header& header : codegen::headers_with(files)) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): both end in a NUL.
    headers.push_back({header.path.data(), header.text.data()});
  }
  std::string object;
  std::string log;
  if (!jit_.compile(source.c_str(), headers.data(), headers.size(), sink_into(object),
                    sink_into(log))) {
    throw Error(KILN_COMPILE_FAILED, fmt::format("Clang {} failed:\n{}", jit_.llvm_version, log));
  }
  return {object + seal(object), version(), log};
}

std::string HostCompiler::seal(std::string_view object) const {
  return Digest::of({identity_, object}).hex();
}

std::string_view HostCompiler::object_in(std::string_view binary) const {
  const std::string_view object = binary.substr(0, binary.size() - Digest().hex().size());
  if (binary.substr(object.size()) != seal(object)) {
    throw BinaryRejected("the object is damaged, or was made for another CPU or by another LLVM");
  }
  return object;
}

std::string HostCompiler::describe() {
  const JitLibrary& library = JitLibrary::get();
  return fmt::format("{} ({})", library.functions->llvm_version, library.file);
}

}  // namespace kiln::runtime
