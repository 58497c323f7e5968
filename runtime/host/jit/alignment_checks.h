#pragma once

namespace llvm {
class Module;
}

namespace kiln::jit {

// Puts a call of kiln_check_alignment() before each access that assumes a vector's alignment. The
// primitives check their own addresses, but a kernel may also dereference a pointer to a vector,
// and a CPU would then either allow a misaligned one or end the process.
void check_vector_accesses(llvm::Module& module);

}  // namespace kiln::jit
