#include "runtime/host/jit/interface.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>

#include <exception>
#include <string>
#include <string_view>

#include "runtime/host/jit/back_end.h"
#include "runtime/host/jit/front_end.h"
#include "runtime/host/jit/linked_object.h"
#include "runtime/host/jit/native_target.h"

namespace kiln::jit {
namespace {

void write(kiln_jit_sink sink, std::string_view bytes) {
  sink.append(sink.context, bytes.data(), bytes.size());
}

bool compile(const char* source, const kiln_jit_header* headers, size_t header_count,
             kiln_jit_sink object, kiln_jit_sink log) {
  try {
    llvm::LLVMContext context;
    std::string diagnostics;
    const auto module = parse(source, {headers, header_count}, context, diagnostics);
    write(log, diagnostics);
    if (module == nullptr) return false;
    write(object, emit_object(*module));
    return true;
  } catch (const std::exception& error) {
    write(log, error.what());
    return false;
  }
}

kiln_jit_module* load(const char* object, size_t size, const char* name, void** function,
                      kiln_jit_sink log) {
  try {
    auto* linked = new LinkedObject({object, size}, name);
    *function = linked->function();
    return reinterpret_cast<kiln_jit_module*>(linked);
  } catch (const std::exception& error) {
    write(log, error.what());
    return nullptr;
  }
}

void unload(kiln_jit_module* module) { delete reinterpret_cast<LinkedObject*>(module); }

const kiln_jit& functions() {
  static const std::string settings =
      llvm::join(front_end_flags(), " ") + " " + back_end_settings();
  static const kiln_jit jit = {LLVM_VERSION_STRING,
                               NativeTarget::get().cpu.c_str(),
                               settings.c_str(),
                               compile,
                               load,
                               unload};
  return jit;
}

}  // namespace
}  // namespace kiln::jit

const kiln_jit* kiln_jit_v1() {
  try {
    return &kiln::jit::functions();
  } catch (const std::exception&) {
    return nullptr;
  }
}
