#include "runtime/host/jit/access_checks.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include <vector>

#include "runtime/host/jit/call_sites.h"

namespace kiln::jit {
namespace {

constexpr unsigned kVectorBytes = 16;

struct Access {
  llvm::Value* address;
  llvm::Value* bytes;
  llvm::MaybeAlign alignment;
  bool writes;
};

llvm::SmallVector<Access, 2> accesses_of(llvm::Instruction& instruction) {
  llvm::SmallVector<Access, 2> accesses;
  if (llvm::Value* address = llvm::getLoadStorePointerOperand(&instruction)) {
    const std::uint64_t bytes = instruction.getModule()->getDataLayout().getTypeStoreSize(
        llvm::getLoadStoreType(&instruction));
    accesses.push_back(
        {address, llvm::ConstantInt::get(llvm::Type::getInt64Ty(instruction.getContext()), bytes),
         llvm::getLoadStoreAlignment(&instruction), llvm::isa<llvm::StoreInst>(instruction)});
  }
  if (const auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(&instruction))
    accesses.push_back({copy->getSource(), copy->getLength(), copy->getSourceAlign(), false});
  if (const auto* write = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction))
    accesses.push_back({write->getDest(), write->getLength(), write->getDestAlign(), true});
  return accesses;
}

// Whether it may be to a local, or to a table or a string of the kernel's own.
bool is_private(const Access& access) {
  llvm::SmallVector<const llvm::Value*> objects;
  llvm::getUnderlyingObjects(access.address, objects);
  return llvm::any_of(objects, [](const llvm::Value* object) {
    return llvm::isa<llvm::AllocaInst, llvm::GlobalValue>(object);
  });
}

bool is_emulation(const llvm::Instruction& instruction) {
  const llvm::DILocation* const place = instruction.getDebugLoc();
  return place == nullptr || place->getFilename().contains(kEmulationFolder);
}

llvm::Value* site_for(llvm::IRBuilder<>& builder, llvm::Module& module) {
  return builder.CreateCall(module.getOrInsertFunction(kCallSite, builder.getPtrTy()));
}

// A GPU gives some number where a CPU would end the process.
void check_division(llvm::Instruction& division, llvm::Function* check) {
  llvm::IRBuilder<> builder(&division);
  llvm::Value* const divisor = division.getOperand(1);
  llvm::Value* traps = builder.CreateIsNull(divisor);
  const unsigned code = division.getOpcode();
  if (code == llvm::Instruction::SDiv || code == llvm::Instruction::SRem) {
    const unsigned bits = divisor->getType()->getIntegerBitWidth();
    llvm::Value* const is_lowest = builder.CreateICmpEQ(
        division.getOperand(0), builder.getInt(llvm::APInt::getSignedMinValue(bits)));
    llvm::Value* const negates =
        builder.CreateICmpEQ(divisor, builder.getInt(llvm::APInt::getAllOnes(bits)));
    traps = builder.CreateOr(traps, builder.CreateAnd(is_lowest, negates));
  }
  builder.CreateCall(check, {site_for(builder, *division.getModule()),
                             builder.CreateZExt(traps, builder.getInt32Ty())});
}

// Defines kiln_variables: the address and size of each of the kernel's tables, and then zeros.
void list_variables(llvm::Module& module) {
  llvm::GlobalVariable* const declared = module.getGlobalVariable("kiln_variables");
  if (declared == nullptr) return;
  llvm::IntegerType* const word = llvm::Type::getInt64Ty(module.getContext());
  std::vector<llvm::Constant*> words;
  for (llvm::GlobalVariable& variable : module.globals()) {
    if (variable.isDeclaration() || variable.hasAppendingLinkage()) continue;
    words.push_back(llvm::ConstantExpr::getPtrToInt(&variable, word));
    words.push_back(llvm::ConstantInt::get(
        word, module.getDataLayout().getTypeAllocSize(variable.getValueType())));
  }
  words.insert(words.end(), 2, llvm::ConstantInt::get(word, 0));
  llvm::Constant* const list =
      llvm::ConstantArray::get(llvm::ArrayType::get(word, words.size()), words);
  declared->replaceAllUsesWith(new llvm::GlobalVariable(
      module, list->getType(), /*isConstant=*/true, llvm::GlobalValue::PrivateLinkage, list));
  declared->eraseFromParent();
}

}  // namespace

void check_accesses(llvm::Module& module) {
  llvm::Function* const check = module.getFunction("kiln_check_alignment");
  llvm::Function* const note = module.getFunction("kiln_note_access");
  if (check == nullptr) return;
  list_variables(module);
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      const bool is_noted = note != nullptr && !is_emulation(instruction);
      if (is_noted && instruction.isIntDivRem())
        check_division(instruction, module.getFunction("kiln_check_division"));
      for (const Access& access : accesses_of(instruction)) {
        const std::uint64_t alignment = access.alignment.valueOrOne().value();
        if ((alignment < kVectorBytes && !is_noted) || is_private(access)) continue;
        llvm::IRBuilder<> builder(&instruction);
        llvm::Value* const site = site_for(builder, module);
        builder.CreateCall(check, {site, access.address, builder.getInt64(alignment)});
        if (!is_noted) continue;
        builder.CreateCall(
            note, {site, access.address, access.bytes, builder.getInt32(access.writes ? 1 : 0)});
      }
    }
  }
}

}  // namespace kiln::jit
