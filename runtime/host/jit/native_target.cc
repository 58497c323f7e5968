#include "runtime/host/jit/native_target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <stdexcept>

namespace kiln::jit {
namespace {

NativeTarget detect() {
  if (llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter()) {
    throw std::runtime_error("LLVM has no back end for this machine");
  }
  NativeTarget target{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), {}};
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    target.features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  std::sort(target.features.begin(), target.features.end());
  return target;
}

}  // namespace

const NativeTarget& NativeTarget::get() {
  static const NativeTarget target = detect();
  return target;
}

}  // namespace kiln::jit
