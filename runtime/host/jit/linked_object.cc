#include "runtime/host/jit/linked_object.h"

#include <gnu/lib-names.h>
#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>

#include <stdexcept>
#include <string>

namespace kiln::jit {
namespace {

namespace orc = llvm::orc;

template <class T>
T value_of(llvm::Expected<T> result) {
  if (!result) throw std::runtime_error(llvm::toString(result.takeError()));
  return std::move(*result);
}

}  // namespace

// Each object has a session of its own, which starts no thread, so nothing is shared.
struct LinkedObject::Session {
  Session() {
    // ORC would print these, and return only that the link failed.
    session.setErrorReporter(
        [this](llvm::Error error) { errors += llvm::toString(std::move(error)) + "; "; });
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { llvm::consumeError(session.endSession()); }

  void check(llvm::Error error) const {
    if (error) throw std::runtime_error(errors + llvm::toString(std::move(error)));
  }

  std::string errors;
  orc::ExecutionSession session{value_of(orc::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))};
  orc::ObjectLinkingLayer linker{session};
};

LinkedObject::LinkedObject(std::string_view object, const char* function_name)
    : session_(std::make_unique<Session>()) {
  orc::JITDylib& library = session_->session.createBareJITDylib("kernel");
  // A search of libm covers libc, and passes over a sanitizer's replacements for its functions.
  library.addGenerator(value_of(orc::DynamicLibrarySearchGenerator::Load(LIBM_SO, '\0')));
  session_->check(session_->linker.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
  auto symbol = session_->session.lookup({&library}, function_name);
  session_->check(symbol.takeError());
  function_ = symbol->getAddress().toPtr<void*>();
}

LinkedObject::~LinkedObject() = default;

}  // namespace kiln::jit
