// The machine finds divergence by comparing the places where threads wait. Return addresses would
// not do, since an optimiser both merges and duplicates calls, so each place becomes a constant.
#pragma once

namespace llvm {
class Module;
}

namespace kiln::jit {

// Declared in templates/host/machine.cuh, and defined nowhere.
inline constexpr const char* kCallSite = "kiln_call_site";

inline constexpr const char* kEmulationFolder = "templates/host/";

// Marks each function for inlining, as on a GPU, so that every path to a call gets its own copy.
void mark_all_for_inlining(llvm::Module& module);

// Replaces each call of kiln_call_site() with a string of its own, such as
// "sync_block at thread_group.cuh:74, from rows.cuh:110, from kernel.cu:20".
void name_call_sites(llvm::Module& module);

}  // namespace kiln::jit
