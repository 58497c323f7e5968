// Source to unoptimised IR. Only this file's source includes Clang, which is slow to compile.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/host/jit/interface.h"

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace kiln::jit {

std::vector<std::string> front_end_flags();

// Adds the diagnostics to `log`, and returns null if any is an error.
std::unique_ptr<llvm::Module> parse(const char* source, std::span<const kiln_jit_header> headers,
                                    llvm::LLVMContext& context, std::string& log);

}  // namespace kiln::jit
