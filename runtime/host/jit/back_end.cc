#include "runtime/host/jit/back_end.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/Error.h>

#include <memory>
#include <stdexcept>

#include "runtime/host/jit/access_checks.h"
#include "runtime/host/jit/call_sites.h"
#include "runtime/host/jit/native_target.h"
#include "runtime/host/jit/shared_variables.h"

// LLVM's C API serves here, as its C++ headers for passes take half a minute to compile.
namespace kiln::jit {
namespace {

// Most kernels run once, on little data, so these are chosen for compile time. LLVM's own -O1 and
// -O2 take longer and gain little, as most of a run goes on switching between threads. The code
// generator must optimise, or its frames are large, and each switch copies one.
constexpr const char* kInlining =
    "function(sroa,early-cse,simplifycfg),always-inline,function(sroa)";
constexpr const char* kOptimising =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";
constexpr LLVMCodeGenOptLevel kCodeGeneration = LLVMCodeGenLevelLess;

template <class T>
std::unique_ptr<T, void (*)(T*)> own(T* object, void (*dispose)(T*)) {
  return {object, dispose};
}

[[noreturn]] void fail(char* message) {
  throw std::runtime_error(own(message, LLVMDisposeMessage).get());
}

auto make_machine() {
  const NativeTarget& native = NativeTarget::get();
  LLVMTargetRef target = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(native.triple.c_str(), &target, &message)) fail(message);
  return own(LLVMCreateTargetMachine(target, native.triple.c_str(), native.cpu.c_str(),
                                     llvm::join(native.features, ",").c_str(), kCodeGeneration,
                                     LLVMRelocPIC, LLVMCodeModelSmall),
             LLVMDisposeTargetMachine);
}

void run_passes(llvm::Module& module, const char* passes, LLVMTargetMachineRef machine) {
  const auto options = own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error = LLVMRunPasses(llvm::wrap(&module), passes, machine, options.get())) {
    throw std::runtime_error(llvm::toString(llvm::unwrap(error)));
  }
}

// Without a handler, LLVM prints its diagnostics, and exits after an error.
class Complaints {
 public:
  explicit Complaints(llvm::LLVMContext& context) : context_(llvm::wrap(&context)) {
    LLVMContextSetDiagnosticHandler(context_, record, &text_);
  }
  Complaints(const Complaints&) = delete;
  Complaints& operator=(const Complaints&) = delete;
  ~Complaints() { LLVMContextSetDiagnosticHandler(context_, nullptr, nullptr); }

  void throw_if_any() const {
    if (!text_.empty()) throw std::runtime_error(text_);
  }

 private:
  // A warning counts too: that is how a frame too large for the stack is reported.
  static void record(LLVMDiagnosticInfoRef diagnostic, void* text) {
    const LLVMDiagnosticSeverity severity = LLVMGetDiagInfoSeverity(diagnostic);
    if (severity != LLVMDSError && severity != LLVMDSWarning) return;
    const auto description = own(LLVMGetDiagInfoDescription(diagnostic), LLVMDisposeMessage);
    static_cast<std::string*>(text)->append(description.get()).append("\n");
  }

  LLVMContextRef context_;
  std::string text_;
};

}  // namespace

std::string back_end_settings() {
  return std::string(kInlining) + " " + kOptimising + " " + std::to_string(kCodeGeneration);
}

std::string emit_object(llvm::Module& module) {
  const auto machine = make_machine();
  const Complaints complaints(module.getContext());

  place_shared_variables(module);
  mark_all_for_inlining(module);
  run_passes(module, kInlining, machine.get());
  check_accesses(module);
  name_call_sites(module);
  llvm::StripDebugInfo(module);
  run_passes(module, kOptimising, machine.get());

  LLVMMemoryBufferRef buffer = nullptr;
  char* message = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), llvm::wrap(&module), LLVMObjectFile,
                                          &message, &buffer)) {
    fail(message);
  }
  const auto object = own(buffer, LLVMDisposeMemoryBuffer);
  complaints.throw_if_any();
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

}  // namespace kiln::jit
