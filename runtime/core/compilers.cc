#include "runtime/core/compilers.h"

#include "runtime/cuda/nvrtc_compiler.h"
#include "runtime/host/host_compiler.h"

namespace kiln::runtime {

std::unique_ptr<Compiler> make_compiler(const std::string& arch, int driver) {
  if (arch == "host") return std::make_unique<HostCompiler>();
  return std::make_unique<NvrtcCompiler>(arch, driver);
}

}  // namespace kiln::runtime
