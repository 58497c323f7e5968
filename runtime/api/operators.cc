// The C functions of the operators.
#include "runtime/api/boundary.h"
#include "runtime/ops/cross_entropy.h"
#include "runtime/ops/linear_cross_entropy.h"
#include "runtime/ops/scale.h"

using namespace kiln::runtime;

namespace {

template <class Args>
kiln_status enqueue(const char* name, void (*op)(Runtime&, const Args&, const kiln_call&),
                    kiln_runtime* runtime, const Args* args, const kiln_call* call) {
  return serve(name, runtime, args, [&](Runtime& checked, const Args& given) {
    op(checked, given, read_struct("call", call));
  });
}

}  // namespace

kiln_status kiln_scale(kiln_runtime* runtime, const kiln_scale_args* args, const kiln_call* call) {
  return enqueue("scale", scale, runtime, args, call);
}

kiln_status kiln_cross_entropy(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                               const kiln_call* call) {
  return enqueue("cross_entropy", cross_entropy, runtime, args, call);
}

kiln_status kiln_cross_entropy_backward(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                                        const kiln_call* call) {
  return enqueue("cross_entropy_backward", cross_entropy_backward, runtime, args, call);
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
  return enqueue("linear_cross_entropy", linear_cross_entropy, runtime, args, call);
}

kiln_status kiln_linear_cross_entropy_backward(kiln_runtime* runtime,
                                               const kiln_linear_cross_entropy_args* args,
                                               const kiln_call* call) {
  return enqueue("linear_cross_entropy_backward", linear_cross_entropy_backward, runtime, args,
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
