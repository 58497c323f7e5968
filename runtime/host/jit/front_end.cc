#include "runtime/host/jit/front_end.h"

#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/VirtualFileSystem.h>

#include <tuple>

#include "runtime/host/jit/native_target.h"

namespace kiln::jit {
namespace {

constexpr const char* kMainFile = "kernel.cu";

// The compiler sees these files and none of the machine's.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> files_of(const char* source,
                                                         std::span<const kiln_jit_header> headers) {
  auto files = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  std::ignore = files->setCurrentWorkingDirectory("/");  // In memory, it cannot fail.
  const auto add = [&](const char* path, const char* text) {
    files->addFile(path, 0, llvm::MemoryBuffer::getMemBuffer(text, path));
  };
  add(kMainFile, source);
  for (const kiln_jit_header& header : headers) add(header.path, header.text);
  return files;
}

}  // namespace

std::vector<std::string> front_end_flags() {
  const NativeTarget& target = NativeTarget::get();
  std::vector<std::string> flags = {
      "-xc++", "-std=c++20", "-DKILN_HOST", "-I.", "-ffreestanding", "-nostdsysteminc",
      "-nobuiltininc", "-fno-rtti", "-fno-threadsafe-statics", "-Werror=return-type",
      // PTX would make the code generator end the process.
      "-fno-gnu-inline-asm",
      // As on a GPU: no fused operation unasked, and a float that is out of range saturates.
      "-ffp-contract=off", "-fno-strict-float-cast-overflow",
      // Kernels reinterpret memory freely.
      "-relaxed-aliasing",
      // An uninitialised local is a NaN, and the same on every run.
      "-ftrivial-auto-var-init=pattern",
      // A frame may be as large as a GPU allows, and cannot step over the stack's guard.
      "-fwarn-stack-size=524288", "-fstack-clash-protection",
      // The names of call sites are made from these.
      "-debug-info-kind=line-tables-only", "-fdebug-compilation-dir=/",
      // As for a GPU. Otherwise a call that holds a barrier could be copied into two branches.
      "-fconvergent-functions",
      // IR that is fit for optimising, which the back end does.
      "-O1", "-disable-llvm-passes", "-discard-value-names", "-mrelocation-model", "pic",
      "-pic-level", "2", "-triple", target.triple, "-target-cpu", target.cpu};
  for (const std::string& feature : target.features) {
    flags.insert(flags.end(), {"-target-feature", feature});
  }
  return flags;
}

std::unique_ptr<llvm::Module> parse(const char* source, std::span<const kiln_jit_header> headers,
                                    llvm::LLVMContext& context, std::string& log) {
  const std::vector<std::string> flags = front_end_flags();
  std::vector<const char*> arguments = {kMainFile};
  for (const std::string& flag : flags) arguments.push_back(flag.c_str());

  llvm::raw_string_ostream stream(log);
  clang::CompilerInstance compiler;
  const auto send_diagnostics_to_log = [&] {
    compiler.createDiagnostics(
        new clang::TextDiagnosticPrinter(stream, &compiler.getDiagnosticOpts()));
  };
  send_diagnostics_to_log();
  if (!clang::CompilerInvocation::CreateFromArgs(compiler.getInvocation(), arguments,
                                                 compiler.getDiagnostics())) {
    return nullptr;
  }
  send_diagnostics_to_log();  // Again, now that the flags have chosen the warnings.
  compiler.setVerboseOutputStream(stream);
  compiler.createFileManager(files_of(source, headers));

  clang::EmitLLVMOnlyAction action(&context);
  return compiler.ExecuteAction(action) ? action.takeModule() : nullptr;
}

}  // namespace kiln::jit
