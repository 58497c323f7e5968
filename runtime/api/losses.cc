// The C functions of kiln/losses.h.
#include "runtime/api/boundary.h"
#include "runtime/ops/cross_entropy/cross_entropy.h"
#include "runtime/ops/linear_cross_entropy/linear_cross_entropy.h"

using namespace kiln::runtime;

kiln_status kiln_cross_entropy(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                               const kiln_call* call) {
  return serve_call("cross_entropy", cross_entropy, runtime, args, call);
}

kiln_status kiln_cross_entropy_backward(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                                        const kiln_call* call) {
  return serve_call("cross_entropy_backward", cross_entropy_backward, runtime, args, call);
}

kiln_status kiln_cross_entropy_workspace_bytes(kiln_runtime* /*runtime*/,
                                               const kiln_cross_entropy_args* args, size_t* bytes) {
  return guarded([&] {
    on_behalf_of("cross_entropy", [&] {
      required("bytes", bytes) =
          cross_entropy_workspace_bytes(read_struct("args", &required("args", args)));
    });
  });
}

kiln_status kiln_linear_cross_entropy(kiln_runtime* runtime,
                                      const kiln_linear_cross_entropy_args* args,
                                      const kiln_call* call) {
  return serve_call("linear_cross_entropy", linear_cross_entropy, runtime, args, call);
}

kiln_status kiln_linear_cross_entropy_backward(kiln_runtime* runtime,
                                               const kiln_linear_cross_entropy_args* args,
                                               const kiln_call* call) {
  return serve_call("linear_cross_entropy_backward", linear_cross_entropy_backward, runtime, args,
                    call);
}

kiln_status kiln_linear_cross_entropy_workspace_bytes(kiln_runtime* /*runtime*/,
                                                      const kiln_linear_cross_entropy_args* args,
                                                      bool backward, size_t* minimum,
                                                      size_t* preferred) {
  return guarded([&] {
    on_behalf_of("linear_cross_entropy", [&] {
      const auto bytes = linear_cross_entropy_workspace_bytes(
          read_struct("args", &required("args", args)), backward);
      if (minimum != nullptr) *minimum = bytes.minimum;
      if (preferred != nullptr) *preferred = bytes.preferred;
    });
  });
}
