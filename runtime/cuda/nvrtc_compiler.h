#pragma once

#include <string>
#include <vector>

#include "runtime/target/compiler.h"

namespace kiln::runtime {

// Compiles cubins. It needs no GPU and never initialises the driver.
class NvrtcCompiler : public Compiler {
 public:
  // `driver` is the CUDA version that must load them, such as 12040. 0 means this machine's, if
  // any.
  explicit NvrtcCompiler(const std::string& arch, int driver = 0);

  std::string identity() const override;
  std::string version() const override;
  bool can_stand_for(std::string_view variant) const override;

  // The log has ptxas's report of registers and shared memory.
  Compiled compile(const std::string& source, const codegen::SourceFiles* files) const override;

  // The same, with PTX in place of the cubin.
  Compiled compile_to_ptx(const std::string& source, const codegen::SourceFiles* files) const;

  // NVRTC's version and file. Throws KILN_UNAVAILABLE if there is none.
  static std::string describe();

 private:
  std::vector<std::string> flags_for(const codegen::SourceFiles* files) const;

  std::string arch_;
  int driver_;
  std::vector<std::string> flags_;
};

}  // namespace kiln::runtime
