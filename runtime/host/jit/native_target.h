#pragma once

#include <string>
#include <vector>

namespace kiln::jit {

// This machine, as LLVM names it.
struct NativeTarget {
  // The first call registers the target with LLVM. Throws if LLVM was built without it.
  static const NativeTarget& get();

  std::string triple;
  std::string cpu;
  std::vector<std::string> features;  // Sorted, each with its + or -.
};

}  // namespace kiln::jit
