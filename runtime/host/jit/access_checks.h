#pragma once

namespace llvm {
class Module;
}

namespace kiln::jit {

// Calls kiln_check_alignment before each access to a vector, which a CPU would either allow or
// crash on. In a user's kernel it does so before every access, and calls kiln_note_access too,
// and kiln_check_division before each division of integers.
void check_accesses(llvm::Module& module);

}  // namespace kiln::jit
