#pragma once

#include <memory>
#include <string>

#include "runtime/target/compiler.h"

namespace kiln::runtime {

// The one that a device of this architecture has. It needs no such device.
std::unique_ptr<Compiler> make_compiler(const std::string& arch);

}  // namespace kiln::runtime
