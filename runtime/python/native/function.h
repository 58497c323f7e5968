// The operators' C functions, which all take a runtime, a struct of arguments and a kiln_call.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/python/native/fields.h"

namespace kiln::python {

struct WorkspaceBytes {
  std::size_t minimum = 0;
  std::size_t preferred = 0;
};

// Calls a _workspace_bytes function of any form.
template <class Query, class Args>
WorkspaceBytes ask(Query query, kiln_runtime* runtime, const Args* args, bool backward) {
  WorkspaceBytes bytes;
  if constexpr (std::is_invocable_v<Query, kiln_runtime*, const Args*, std::size_t*>) {
    check(query(runtime, args, &bytes.minimum));
  } else if constexpr (std::is_invocable_v<Query, kiln_runtime*, const Args*, bool, std::size_t*>) {
    check(query(runtime, args, backward, &bytes.minimum));
  } else if constexpr (std::is_invocable_v<Query, kiln_runtime*, const Args*, std::size_t*,
                                           std::size_t*>) {
    check(query(runtime, args, &bytes.minimum, &bytes.preferred));
    return bytes;
  } else if constexpr (!std::is_null_pointer_v<Query>) {
    check(query(runtime, args, backward, &bytes.minimum, &bytes.preferred));
    return bytes;
  }
  return {bytes.minimum, bytes.minimum};
}

struct Function {
  template <class Args>
  using Enqueue = kiln_status (*)(kiln_runtime*, const Args*, const kiln_call*);

  // `name` is the C function's, less "kiln_". `query` is null if it needs no workspace.
  template <class Args, class Query = std::nullptr_t>
  Function(const char* name, Fields fields, Enqueue<Args> function, Query query = nullptr)
      : name(name),
        backward(std::string_view(name).ends_with("_backward")),
        fields(std::move(fields)),
        make_arguments([](Reader& reader) -> void* {
          auto* const args = reader.make<Args>();
          args->struct_size = sizeof(Args);
          return args;
        }),
        enqueue([function](kiln_runtime* runtime, const void* args, const kiln_call* call) {
          return function(runtime, static_cast<const Args*>(args), call);
        }),
        workspace_bytes([query, is_backward = backward](kiln_runtime* runtime, const void* args) {
          return ask(query, runtime, static_cast<const Args*>(args), is_backward);
        }) {}

  const char* name;
  bool backward;
  Fields fields;
  void* (*make_arguments)(Reader& reader);
  std::function<kiln_status(kiln_runtime*, const void* args, const kiln_call*)> enqueue;
  std::function<WorkspaceBytes(kiln_runtime*, const void* args)> workspace_bytes;
};

std::vector<Function> declared_functions();

// Raises if there is none.
const Function& function_named(const char* name);

}  // namespace kiln::python
