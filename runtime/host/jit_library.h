#pragma once

#include <string>

#include "runtime/host/jit/interface.h"

namespace kiln::runtime {

// libkiln_host.so, which is opened on first use so that a process with only GPU work has no LLVM.
struct JitLibrary {
  // Throws KILN_UNAVAILABLE.
  static const JitLibrary& get();

  const kiln_jit* functions;
  std::string file;
};

// Appends to `text`.
kiln_jit_sink sink_into(std::string& text);

}  // namespace kiln::runtime
