#pragma once

#include <string>
#include <string_view>

#include "runtime/host/jit/interface.h"
#include "runtime/target/compiler.h"

namespace kiln::runtime {

// Compiles relocatable objects for this machine's CPU, with Clang.
class HostCompiler : public Compiler {
 public:
  // Opens libkiln_host.so, which loading a cached kernel needs too. Throws KILN_UNAVAILABLE.
  HostCompiler();

  std::string identity() const override { return identity_; }

  // The binary is the object, and then a digest of it and the identity.
  std::string version() const override;
  Compiled compile(const std::string& source, const codegen::SourceFiles* files) const override;

  // Throws BinaryRejected if the binary is damaged or another compiler's. No linker can tell, and
  // running it could take the process down.
  std::string_view object_in(std::string_view binary) const;

  // LLVM's version and the library's file. Throws KILN_UNAVAILABLE if there is none.
  static std::string describe();

 private:
  std::string seal(std::string_view object) const;

  const kiln_jit& jit_;
  std::string identity_;
};

}  // namespace kiln::runtime
