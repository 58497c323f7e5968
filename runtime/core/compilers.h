#pragma once

#include <memory>
#include <string>

#include "runtime/target/compiler.h"

namespace kiln::runtime {

// The one that a device of this architecture has. It needs no such device. `driver` is the CUDA
// version that must load its cubins, if not this machine's.
std::unique_ptr<Compiler> make_compiler(const std::string& arch, int driver = 0);

}  // namespace kiln::runtime
