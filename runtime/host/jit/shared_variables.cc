#include "runtime/host/jit/shared_variables.h"

#include <llvm/IR/Constants.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

#include <stdexcept>

namespace kiln::jit {
namespace {

void place(llvm::GlobalVariable& variable, llvm::Function& locate) {
  llvm::Module& module = *variable.getParent();
  const llvm::DataLayout& layout = module.getDataLayout();
  const auto number = [&](std::uint64_t value) {
    return llvm::ConstantInt::get(llvm::Type::getInt64Ty(module.getContext()), value);
  };
  // An extern array is the dynamic one, whose size is given as 0.
  const std::uint64_t bytes =
      variable.isDeclaration() ? 0 : layout.getTypeAllocSize(variable.getValueType());
  llvm::Value* const arguments[] = {
      // NOLINT(modernize-avoid-c-arrays)
      new llvm::GlobalVariable(module, number(0)->getType(), /*isConstant=*/false,
                               llvm::GlobalValue::PrivateLinkage, number(0)),
      number(bytes), number(layout.getPreferredAlign(&variable).value())};
  // Clang takes each address with llvm.threadlocal.address.
  for (llvm::User* user : llvm::make_early_inc_range(variable.users())) {
    auto* const use = llvm::dyn_cast<llvm::CallInst>(user);
    if (use == nullptr || !use->getCalledFunction()->isIntrinsic())
      throw std::runtime_error("a __shared__ variable cannot have a constructor");
    auto* const call = llvm::CallInst::Create(&locate, arguments, "", use->getIterator());
    call->setDebugLoc(use->getDebugLoc());
    use->replaceAllUsesWith(call);
    use->eraseFromParent();
  }
  variable.eraseFromParent();
}

}  // namespace

void place_shared_variables(llvm::Module& module) {
  llvm::Function* const locate = module.getFunction("kiln_shared_variable");
  if (locate == nullptr) return;
  for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module.globals())) {
    if (variable.isThreadLocal()) place(variable, *locate);
  }
}

}  // namespace kiln::jit
