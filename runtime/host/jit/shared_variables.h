#pragma once

namespace llvm {
class Module;
}

namespace kiln::jit {

// templates/host/cuda.cuh spells __shared__ as thread_local. This makes each use of such a variable
// ask kiln_shared_variable for its place in the block's shared memory. It comes before inlining.
void place_shared_variables(llvm::Module& module);

}  // namespace kiln::jit
