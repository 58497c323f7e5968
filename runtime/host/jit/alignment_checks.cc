#include "runtime/host/jit/alignment_checks.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include "runtime/host/jit/call_sites.h"

namespace kiln::jit {
namespace {

constexpr unsigned kVectorBytes = 16;

void check_before(llvm::Instruction& access, llvm::Value* address, llvm::Align alignment,
                  llvm::Function* check) {
  if (alignment < kVectorBytes) return;
  if (llvm::isa<llvm::AllocaInst, llvm::GlobalValue>(llvm::getUnderlyingObject(address))) return;
  llvm::IRBuilder<> builder(&access);
  llvm::Value* site =
      builder.CreateCall(access.getModule()->getOrInsertFunction(kCallSite, builder.getPtrTy()));
  builder.CreateCall(check, {site, address, builder.getInt64(alignment.value())});
}

}  // namespace

void check_vector_accesses(llvm::Module& module) {
  llvm::Function* check = module.getFunction("kiln_check_alignment");
  if (check == nullptr) return;
  for (llvm::Function& function : module) {
    for (llvm::Instruction& access : llvm::instructions(function)) {
      if (llvm::Value* address = llvm::getLoadStorePointerOperand(&access)) {
        check_before(access, address, llvm::getLoadStoreAlignment(&access), check);
      }
      if (const auto* write = llvm::dyn_cast<llvm::MemIntrinsic>(&access)) {
        check_before(access, write->getDest(), write->getDestAlign().valueOrOne(), check);
      }
      if (const auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(&access)) {
        check_before(access, copy->getSource(), copy->getSourceAlign().valueOrOne(), check);
      }
    }
  }
}

}  // namespace kiln::jit
