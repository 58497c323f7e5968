// Reading the status word, in which kernels record bad data.
#pragma once

#include "kiln/runtime.h"
#include "runtime/core/runtime.h"

namespace kiln::runtime {

// Waits for the stream, then reads and clears the call's status word.
kiln_fault take_fault(Runtime& runtime, DLDevice device, const kiln_call& call);

// Reads and clears the runtime's word as it is now, unless the stream is capturing.
kiln_fault poll_fault(Runtime& runtime, DLDevice device, const kiln_call& call);

// Throws KILN_BAD_DATA unless the fault's kind is none.
void throw_if_set(const kiln_fault& fault);

}  // namespace kiln::runtime
