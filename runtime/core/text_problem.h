// For operators whose problem holds an expression, which a warm call must not parse or copy.
#pragma once

#include <exception>

#include "codegen/fields.h"
#include "runtime/core/runtime.h"
#include "runtime/support/digest.h"

namespace kiln::runtime {

// The key of a problem, from its other fields, which leave the last two words free, and its text.
inline codegen::PackedFields with_digest(codegen::PackedFields fields, const Digest& text) {
  fields[fields.size() - 2] = text.high;
  fields[fields.size() - 1] = text.low;
  return fields;
}

// A bad expression is a bad argument, so it comes before any complaint about the device.
template <class MakeProblem>
Executor& executor_for(Runtime& runtime, DLDevice device, Stream stream,
                       const MakeProblem& make_problem) {
  try {
    return runtime.executor(device, stream);
  } catch (const std::exception&) {
    make_problem();
    throw;
  }
}

}  // namespace kiln::runtime
