// IR to a relocatable object.
#pragma once

#include <string>

namespace llvm {
class Module;
}

namespace kiln::jit {

// All that shapes the object, apart from the IR.
std::string back_end_settings();

// Throws std::runtime_error.
std::string emit_object(llvm::Module& module);

}  // namespace kiln::jit
