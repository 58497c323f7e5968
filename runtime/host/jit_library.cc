#include "runtime/host/jit_library.h"

#include <filesystem>
#include <vector>

#include "runtime/support/error.h"
#include "runtime/support/shared_library.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFileName = "libkiln_host.so";

// Only files that exist, so that the error for one that lacks its LLVM says so.
std::vector<std::string> candidate_files() {
  const std::string holder = SharedLibrary::file_of(reinterpret_cast<const void*>(&sink_into));
  std::vector<std::string> files;
  for (const std::string& name : {holder, std::string("/proc/self/exe")}) {
    std::error_code error;
    const fs::path binary = fs::canonical(name, error);
    if (error) continue;
    for (const fs::path& folder :
         {binary.parent_path(), binary.parent_path() / "../lib", binary.parent_path() / "lib",
          // Where Bazel puts it for libkiln.so, and for any program.
          binary.parent_path() / "host",
          fs::path(binary.string() + ".runfiles/kiln/runtime/host")}) {
      if (fs::exists(folder / kFileName, error)) files.push_back(folder / kFileName);
    }
  }
  files.emplace_back(kFileName);
  return files;
}

JitLibrary open() {
  const SharedLibrary library(candidate_files(),
                              "the host target, which runs CPU tensors, is absent; build "
                              "libkiln_host.so with LLVM 19 and put it beside libkiln.so");
  decltype(&kiln_jit_v1) get_functions = nullptr;
  library.bind(KILN_JIT_SYMBOL, get_functions);
  const kiln_jit* functions = get_functions();
  if (functions == nullptr) {
    throw Error(KILN_UNAVAILABLE, "the host target's LLVM cannot generate code for this CPU");
  }
  return {functions, SharedLibrary::file_of(reinterpret_cast<const void*>(get_functions))};
}

}  // namespace

const JitLibrary& JitLibrary::get() {
  static const JitLibrary library = open();
  return library;
}

kiln_jit_sink sink_into(std::string& text) {
  return {&text, [](void* context, const char* bytes, std::size_t size) {
            static_cast<std::string*>(context)->append(bytes, size);
          }};
}

}  // namespace kiln::runtime
