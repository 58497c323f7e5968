#include "runtime/core/public_call.h"

namespace kiln::runtime {
namespace {

thread_local const PublicCall* outermost = nullptr;

}  // namespace

void PublicCall::enter() const {
  if (outermost == nullptr) outermost = this;
}

PublicCall::~PublicCall() {
  if (outermost == this) outermost = nullptr;
}

ManifestEntry PublicCall::entry_for(const codegen::AnyProblem& problem) {
  return outermost != nullptr ? outermost->describe_(outermost->context_) : ManifestEntry{problem};
}

const void* PublicCall::function() {
  return outermost != nullptr ? reinterpret_cast<const void*>(outermost->describe_) : nullptr;
}

}  // namespace kiln::runtime
