#include "runtime/host/jit/call_sites.h"

#include <llvm/IR/Constants.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/Instruction.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/Path.h>

#include <string>

namespace kiln::jit {
namespace {

// The frames inside a primitive say nothing that its name does not.
std::string describe(const llvm::DILocation* frame) {
  std::string text;
  for (; frame != nullptr && frame->getFilename().contains(kEmulationFolder);
       frame = frame->getInlinedAt()) {
    text = frame->getScope()->getSubprogram()->getName().split('<').first;
  }
  const char* separator = text.empty() ? "the code at " : " at ";
  // A user's kernel is called from a line that stands for its declaration.
  for (; frame != nullptr && !frame->getFilename().ends_with(".json");
       frame = frame->getInlinedAt()) {
    text += separator + llvm::sys::path::filename(frame->getFilename()).str() + ":" +
            std::to_string(frame->getLine());
    separator = ", from ";
  }
  return text;
}

}  // namespace

void mark_all_for_inlining(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (!function.isDeclaration() && !function.hasFnAttribute(llvm::Attribute::NoInline)) {
      function.addFnAttr(llvm::Attribute::AlwaysInline);
    }
  }
}

void name_call_sites(llvm::Module& module) {
  llvm::Function* marker = module.getFunction(kCallSite);
  if (marker == nullptr) return;
  for (llvm::User* user : llvm::make_early_inc_range(marker->users())) {
    auto* call = llvm::cast<llvm::Instruction>(user);
    llvm::Constant* text =
        llvm::ConstantDataArray::getString(module.getContext(), describe(call->getDebugLoc()));
    call->replaceAllUsesWith(new llvm::GlobalVariable(module, text->getType(), /*isConstant=*/true,
                                                      llvm::GlobalValue::PrivateLinkage, text));
    call->eraseFromParent();
  }
}

}  // namespace kiln::jit
