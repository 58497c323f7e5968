// Says which libkiln_host.so a program finds from where it is.
#include <dlfcn.h>

#include <cstdio>

#include "runtime/host/host_compiler.h"
#include "runtime/support/error.h"

int main() {
  if (dlsym(RTLD_DEFAULT, "LLVMContextCreate") != nullptr) std::puts("linked with LLVM");
  try {
    std::printf("found %s\n", kiln::runtime::HostCompiler::describe().c_str());
  } catch (const kiln::runtime::Error& error) {
    std::printf("%s: %s\n", error.status() == KILN_UNAVAILABLE ? "unavailable" : "failed",
                error.what());
  }
}
