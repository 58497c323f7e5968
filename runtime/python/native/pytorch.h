// PyTorch's tensors can be more than the memory that DLPack describes, or less. The checks here
// pass an ordinary one quickly, and kiln/_pytorch.py deals with the rest.
#pragma once

#include <dlpack/dlpack.h>

#include "runtime/python/native/interpreter.h"

namespace kiln::python {

bool is_pytorch_type(PyObject* type);

// Whether the type defines what its tensors hold, as DTensor and FakeTensor do.
bool has_own_dispatch(PyObject* type);

// Whether the tensor's values are those in `view`, and its storage reaches them all.
bool is_just_memory(PyObject* tensor, const DLTensor& view);

// Whether a call can bypass PyTorch's dispatcher and autograd: each tensor among the values of the
// dictionary has one of the `plain_types`, has data, and if `records` needs no gradient. The first
// of those types is Tensor.
bool are_plain(PyObject* arguments, PyObject* plain_types, bool records);

// A copy that is just memory. It raises if there can be none, or if the call would write to it.
Reference materialise(const char* name, PyObject* tensor, bool written);

// Tells autograd, which then refuses a backward pass that needs the old values.
void note_write(PyObject* tensor);

}  // namespace kiln::python
