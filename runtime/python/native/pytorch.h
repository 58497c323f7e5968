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

// Who must know of a call: nobody, autograd alone, or PyTorch's dispatcher too.
enum class Route : std::uint8_t { kDirect, kRecorded, kDispatched };

// The dispatcher is bypassed if each tensor among the dictionary's values has data and one of the
// `plain_types`, of which the first is Tensor. So is autograd, unless it `records` and one needs a
// gradient. It raises if a name in the set `tensor_names` has anything else.
Route route_of(PyObject* arguments, PyObject* tensor_names, PyObject* plain_types, bool records);

// A copy that is just memory. It raises if there can be none, or if the call would write to it.
Reference materialise(const char* name, PyObject* tensor, bool written);

// Tells autograd, which then refuses a backward pass that needs the old values.
void note_write(PyObject* tensor);

}  // namespace kiln::python
