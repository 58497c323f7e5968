#pragma once

#include <string>
#include <string_view>

#include "codegen/kernel_spec.h"

namespace kiln::runtime {

struct Compiled {
  std::string binary;
  std::string variant;  // The compiler's version, as a file name.
  std::string log;
};

// Turns kernel source, which may include the embedded headers, into code for one architecture.
// Any number of threads may use one at once.
class Compiler {
 public:
  virtual ~Compiler() = default;

  // The architecture, the flags and all else that shapes the code, apart from the source and the
  // variant. It must not open the compiler, so that a cache hit works without one.
  virtual std::string identity() const = 0;

  // The variant that it makes. It opens the compiler, and is empty if there is none.
  virtual std::string version() const { return ""; }

  // Whether that variant's binary would load wherever this compiler's must. It is asked when there
  // is no device to try it on.
  virtual bool can_stand_for(std::string_view /*variant*/) const { return true; }

  // `files` are a user's, or null. Throws KILN_UNAVAILABLE, or KILN_COMPILE_FAILED with the log.
  virtual Compiled compile(const std::string& source, const codegen::SourceFiles* files) const = 0;
};

}  // namespace kiln::runtime
