// Calls of the operators by name, with a dictionary of arguments.
#pragma once

#include <cstddef>

#include "runtime/python/native/function.h"

namespace kiln::python {

// The arguments that make a kiln_call, which stand in the dictionary beside the operator's own.
class CallOptions {
 public:
  // Takes the stream first, since each array is asked to be ready on it.
  CallOptions(Reader& reader, PyObject* arguments);

  // Returns false for a key that is not one of these.
  bool take(PyObject* key, PyObject* value);

  // Whether the arrays' library should be asked for a workspace.
  bool wants_workspace() const;
  void allocate_workspace(WorkspaceBytes bytes);

  kiln_call get() const;

 private:
  struct Given {
    const DLTensor* workspace = nullptr;
    const std::size_t* workspace_bytes = nullptr;
    const DLTensor* status = nullptr;
  };

  Reader& reader_;
  Given given_;
  void* allocated_ = nullptr;
  std::size_t allocated_bytes_ = 0;
};

struct CallMode {
  bool outputs_are_new;  // Nothing else has seen them.
  bool raises_faults;    // Those that earlier kernels have met, in place of running.
};

void call(kiln_runtime* runtime, PyObject* name, PyObject* arguments, CallMode mode);

WorkspaceBytes workspace_bytes(kiln_runtime* runtime, PyObject* name, PyObject* arguments);

// A dictionary from each function's name to those of its arguments.
Reference list_functions();

}  // namespace kiln::python
