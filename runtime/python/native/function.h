// The operators' C functions, which all take a runtime, a struct of arguments and a kiln_call.
#pragma once

#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/python/native/fields.h"

namespace kiln::python {

struct WorkspaceBytes {
  std::size_t minimum = 0;
  std::size_t preferred = 0;
};

struct Function {
  template <class Args>
  using Enqueue = kiln_status (*)(kiln_runtime*, const Args*, const kiln_call*);
  template <class Args>
  using Query = kiln_status (*)(kiln_runtime*, const Args*, WorkspaceBytes&);

  // `name` is the C function's, less "kiln_". `query` is null if it needs no workspace.
  template <class Args>
  Function(const char* name, Fields fields, Enqueue<Args> function,
           std::type_identity_t<Query<Args>> query = nullptr)
      : name(name),
        fields(std::move(fields)),
        make_arguments([](Reader& reader) -> void* {
          auto* const args = reader.make<Args>();
          args->struct_size = sizeof(Args);
          return args;
        }),
        enqueue([function](kiln_runtime* runtime, const void* args, const kiln_call* call) {
          return function(runtime, static_cast<const Args*>(args), call);
        }),
        workspace_bytes([query](kiln_runtime* runtime, const void* args) {
          WorkspaceBytes bytes;
          if (query != nullptr) check(query(runtime, static_cast<const Args*>(args), bytes));
          return bytes;
        }) {}

  const char* name;
  Fields fields;
  void* (*make_arguments)(Reader& reader);
  std::function<kiln_status(kiln_runtime*, const void* args, const kiln_call*)> enqueue;
  std::function<WorkspaceBytes(kiln_runtime*, const void* args)> workspace_bytes;
};

// The Query for an operator whose workspace has one size.
template <class Args, kiln_status (*kQuery)(kiln_runtime*, const Args*, std::size_t*)>
kiln_status fixed_workspace(kiln_runtime* runtime, const Args* args, WorkspaceBytes& bytes) {
  const kiln_status status = kQuery(runtime, args, &bytes.minimum);
  bytes.preferred = bytes.minimum;
  return status;
}

// Raises if there is none.
const Function& function_named(const char* name);

}  // namespace kiln::python
