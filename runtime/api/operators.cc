// Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`.
#include "runtime/api/boundary.h"
#include "runtime/ops/cross_entropy/entry.h"
#include "runtime/ops/jagged_attention/entry.h"
#include "runtime/ops/jagged_evaluate/entry.h"
#include "runtime/ops/jagged_loss/entry.h"
#include "runtime/ops/jagged_matmul/entry.h"
#include "runtime/ops/jagged_offsets/entry.h"
#include "runtime/ops/linear_cross_entropy/entry.h"
#include "runtime/ops/linear_divergence/entry.h"
#include "runtime/ops/normalize/entry.h"
#include "runtime/ops/sample/entry.h"
#include "runtime/ops/scale/entry.h"

using namespace kiln::runtime;

kiln_status kiln_cross_entropy(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                               const kiln_call* call) {
  return serve("cross_entropy", [&] {
    auto given = read_struct("args", &required("args", args));
    cross_entropy(required("runtime", runtime), given, read_struct("call", call),
                  /*backward=*/false);
  });
}

kiln_status kiln_cross_entropy_backward(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                                        const kiln_call* call) {
  return serve("cross_entropy_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    cross_entropy(required("runtime", runtime), given, read_struct("call", call),
                  /*backward=*/true);
  });
}

kiln_status kiln_cross_entropy_workspace_bytes(kiln_runtime* runtime,
                                               const kiln_cross_entropy_args* args, size_t* bytes) {
  return serve("cross_entropy", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed = cross_entropy_workspace_bytes(runtime, given, /*backward=*/false);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_linear_cross_entropy(kiln_runtime* runtime,
                                      const kiln_linear_cross_entropy_args* args,
                                      const kiln_call* call) {
  return serve("linear_cross_entropy", [&] {
    auto given = read_struct("args", &required("args", args));
    linear_cross_entropy(required("runtime", runtime), given, read_struct("call", call),
                         /*backward=*/false);
  });
}

kiln_status kiln_linear_cross_entropy_backward(kiln_runtime* runtime,
                                               const kiln_linear_cross_entropy_args* args,
                                               const kiln_call* call) {
  return serve("linear_cross_entropy_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    linear_cross_entropy(required("runtime", runtime), given, read_struct("call", call),
                         /*backward=*/true);
  });
}

kiln_status kiln_linear_cross_entropy_workspace_bytes(kiln_runtime* runtime,
                                                      const kiln_linear_cross_entropy_args* args,
                                                      bool backward, size_t* minimum,
                                                      size_t* preferred) {
  return serve("linear_cross_entropy", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed = linear_cross_entropy_workspace_bytes(runtime, given, backward);
    if (minimum != nullptr) *minimum = needed.minimum;
    if (preferred != nullptr) *preferred = needed.preferred;
  });
}

kiln_status kiln_linear_divergence(kiln_runtime* runtime, const kiln_linear_divergence_args* args,
                                   const kiln_call* call) {
  return serve("linear_divergence", [&] {
    auto given = read_struct("args", &required("args", args));
    linear_divergence(required("runtime", runtime), given, read_struct("call", call),
                      /*backward=*/false);
  });
}

kiln_status kiln_linear_divergence_workspace_bytes(kiln_runtime* runtime,
                                                   const kiln_linear_divergence_args* args,
                                                   size_t* minimum, size_t* preferred) {
  return serve("linear_divergence", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        linear_divergence_workspace_bytes(runtime, given, /*backward=*/false);
    if (minimum != nullptr) *minimum = needed.minimum;
    if (preferred != nullptr) *preferred = needed.preferred;
  });
}

kiln_status kiln_normalize(kiln_runtime* runtime, const kiln_normalize_args* args,
                           const kiln_call* call) {
  return serve("normalize", [&] {
    auto given = read_struct("args", &required("args", args));
    normalize(required("runtime", runtime), given, read_struct("call", call), /*backward=*/false);
  });
}

kiln_status kiln_normalize_backward(kiln_runtime* runtime, const kiln_normalize_args* args,
                                    const kiln_call* call) {
  return serve("normalize_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    normalize(required("runtime", runtime), given, read_struct("call", call), /*backward=*/true);
  });
}

kiln_status kiln_normalize_workspace_bytes(kiln_runtime* runtime, const kiln_normalize_args* args,
                                           bool backward, size_t* bytes) {
  return serve("normalize", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        normalize_workspace_bytes(&required("runtime", runtime), given, backward);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_sample(kiln_runtime* runtime, const kiln_sample_args* args,
                        const kiln_call* call) {
  return serve("sample", [&] {
    auto given = read_struct("args", &required("args", args));
    sample(required("runtime", runtime), given, read_struct("call", call), /*backward=*/false);
  });
}

kiln_status kiln_sample_workspace_bytes(kiln_runtime* runtime, const kiln_sample_args* args,
                                        size_t* minimum, size_t* preferred) {
  return serve("sample", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        sample_workspace_bytes(&required("runtime", runtime), given, /*backward=*/false);
    if (minimum != nullptr) *minimum = needed.minimum;
    if (preferred != nullptr) *preferred = needed.preferred;
  });
}

kiln_status kiln_linear_sample(kiln_runtime* runtime, const kiln_linear_sample_args* args,
                               const kiln_call* call) {
  return serve("linear_sample", [&] {
    auto given = read_struct("args", &required("args", args));
    linear_sample(required("runtime", runtime), given, read_struct("call", call),
                  /*backward=*/false);
  });
}

kiln_status kiln_linear_sample_workspace_bytes(kiln_runtime* runtime,
                                               const kiln_linear_sample_args* args, size_t* minimum,
                                               size_t* preferred) {
  return serve("linear_sample", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        linear_sample_workspace_bytes(&required("runtime", runtime), given, /*backward=*/false);
    if (minimum != nullptr) *minimum = needed.minimum;
    if (preferred != nullptr) *preferred = needed.preferred;
  });
}

kiln_status kiln_scale(kiln_runtime* runtime, const kiln_scale_args* args, const kiln_call* call) {
  return serve("scale", [&] {
    auto given = read_struct("args", &required("args", args));
    scale(required("runtime", runtime), given, read_struct("call", call), /*backward=*/false);
  });
}

kiln_status kiln_jagged_validate(kiln_runtime* runtime, const kiln_jagged_validate_args* args,
                                 const kiln_call* call) {
  return serve("jagged_validate", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_validate(required("runtime", runtime), given, read_struct("call", call),
                    /*backward=*/false);
  });
}

kiln_status kiln_jagged_copy(kiln_runtime* runtime, const kiln_jagged_copy_args* args,
                             const kiln_call* call) {
  return serve("jagged_copy", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_copy(required("runtime", runtime), given, read_struct("call", call), /*backward=*/false);
  });
}

kiln_status kiln_jagged_evaluate(kiln_runtime* runtime, const kiln_jagged_evaluate_args* args,
                                 const kiln_call* call) {
  return serve("jagged_evaluate", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_evaluate(required("runtime", runtime), given, read_struct("call", call),
                    /*backward=*/false);
  });
}

kiln_status kiln_jagged_evaluate_workspace_bytes(kiln_runtime* runtime,
                                                 const kiln_jagged_evaluate_args* args,
                                                 size_t* bytes) {
  return serve("jagged_evaluate", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        jagged_evaluate_workspace_bytes(&required("runtime", runtime), given, /*backward=*/false);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_jagged_reduce(kiln_runtime* runtime, const kiln_jagged_reduce_args* args,
                               const kiln_call* call) {
  return serve("jagged_reduce", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_reduce(required("runtime", runtime), given, read_struct("call", call),
                  /*backward=*/false);
  });
}

kiln_status kiln_jagged_reduce_backward(kiln_runtime* runtime, const kiln_jagged_reduce_args* args,
                                        const kiln_call* call) {
  return serve("jagged_reduce_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_reduce(required("runtime", runtime), given, read_struct("call", call),
                  /*backward=*/true);
  });
}

kiln_status kiln_jagged_reduce_workspace_bytes(kiln_runtime* runtime,
                                               const kiln_jagged_reduce_args* args, bool backward,
                                               size_t* bytes) {
  return serve("jagged_reduce", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        jagged_reduce_workspace_bytes(&required("runtime", runtime), given, backward);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_jagged_normalize(kiln_runtime* runtime, const kiln_jagged_normalize_args* args,
                                  const kiln_call* call) {
  return serve("jagged_normalize", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_normalize(required("runtime", runtime), given, read_struct("call", call),
                     /*backward=*/false);
  });
}

kiln_status kiln_jagged_normalize_backward(kiln_runtime* runtime,
                                           const kiln_jagged_normalize_args* args,
                                           const kiln_call* call) {
  return serve("jagged_normalize_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_normalize(required("runtime", runtime), given, read_struct("call", call),
                     /*backward=*/true);
  });
}

kiln_status kiln_jagged_normalize_workspace_bytes(kiln_runtime* runtime,
                                                  const kiln_jagged_normalize_args* args,
                                                  bool backward, size_t* bytes) {
  return serve("jagged_normalize", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        jagged_normalize_workspace_bytes(&required("runtime", runtime), given, backward);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_jagged_offsets(kiln_runtime* runtime, const kiln_jagged_offsets_args* args,
                                const kiln_call* call) {
  return serve("jagged_offsets", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_offsets(required("runtime", runtime), given, read_struct("call", call),
                   /*backward=*/false);
  });
}

kiln_status kiln_jagged_offsets_workspace_bytes(kiln_runtime* runtime,
                                                const kiln_jagged_offsets_args* args,
                                                size_t* bytes) {
  return serve("jagged_offsets", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        jagged_offsets_workspace_bytes(&required("runtime", runtime), given, /*backward=*/false);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_jagged_matmul(kiln_runtime* runtime, const kiln_jagged_matmul_args* args,
                               const kiln_call* call) {
  return serve("jagged_matmul", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_matmul(required("runtime", runtime), given, read_struct("call", call),
                  /*backward=*/false);
  });
}

kiln_status kiln_jagged_matmul_backward(kiln_runtime* runtime, const kiln_jagged_matmul_args* args,
                                        const kiln_call* call) {
  return serve("jagged_matmul_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_matmul(required("runtime", runtime), given, read_struct("call", call),
                  /*backward=*/true);
  });
}

kiln_status kiln_jagged_matmul_workspace_bytes(kiln_runtime* runtime,
                                               const kiln_jagged_matmul_args* args, bool backward,
                                               size_t* bytes) {
  return serve("jagged_matmul", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        jagged_matmul_workspace_bytes(&required("runtime", runtime), given, backward);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_jagged_attention(kiln_runtime* runtime, const kiln_jagged_attention_args* args,
                                  const kiln_call* call) {
  return serve("jagged_attention", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_attention(required("runtime", runtime), given, read_struct("call", call),
                     /*backward=*/false);
  });
}

kiln_status kiln_jagged_attention_backward(kiln_runtime* runtime,
                                           const kiln_jagged_attention_args* args,
                                           const kiln_call* call) {
  return serve("jagged_attention_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    jagged_attention(required("runtime", runtime), given, read_struct("call", call),
                     /*backward=*/true);
  });
}

kiln_status kiln_jagged_attention_workspace_bytes(kiln_runtime* runtime,
                                                  const kiln_jagged_attention_args* args,
                                                  bool backward, size_t* bytes) {
  return serve("jagged_attention", [&] {
    auto given = read_struct("args", &required("args", args));
    const WorkspaceBytes needed =
        jagged_attention_workspace_bytes(&required("runtime", runtime), given, backward);
    required("bytes", bytes) = needed.preferred;
  });
}

kiln_status kiln_jagged_loss(kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                             const kiln_call* call) {
  return serve("jagged_loss", [&] {
    auto given = read_struct("args", &required("args", args));
    if ((given.cross_entropy != nullptr) + (given.linear_cross_entropy != nullptr) != 1)
      reject("exactly one of cross_entropy and linear_cross_entropy must be given");
    const auto own_cross_entropy = read_struct("cross_entropy", given.cross_entropy);
    if (given.cross_entropy != nullptr) given.cross_entropy = &own_cross_entropy;
    const auto own_linear_cross_entropy =
        read_struct("linear_cross_entropy", given.linear_cross_entropy);
    if (given.linear_cross_entropy != nullptr)
      given.linear_cross_entropy = &own_linear_cross_entropy;
    jagged_loss(required("runtime", runtime), given, read_struct("call", call), /*backward=*/false);
  });
}

kiln_status kiln_jagged_loss_backward(kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                                      const kiln_call* call) {
  return serve("jagged_loss_backward", [&] {
    auto given = read_struct("args", &required("args", args));
    if ((given.cross_entropy != nullptr) + (given.linear_cross_entropy != nullptr) != 1)
      reject("exactly one of cross_entropy and linear_cross_entropy must be given");
    const auto own_cross_entropy = read_struct("cross_entropy", given.cross_entropy);
    if (given.cross_entropy != nullptr) given.cross_entropy = &own_cross_entropy;
    const auto own_linear_cross_entropy =
        read_struct("linear_cross_entropy", given.linear_cross_entropy);
    if (given.linear_cross_entropy != nullptr)
      given.linear_cross_entropy = &own_linear_cross_entropy;
    jagged_loss(required("runtime", runtime), given, read_struct("call", call), /*backward=*/true);
  });
}

kiln_status kiln_jagged_loss_workspace_bytes(kiln_runtime* runtime,
                                             const kiln_jagged_loss_args* args, bool backward,
                                             size_t* minimum, size_t* preferred) {
  return serve("jagged_loss", [&] {
    auto given = read_struct("args", &required("args", args));
    if ((given.cross_entropy != nullptr) + (given.linear_cross_entropy != nullptr) != 1)
      reject("exactly one of cross_entropy and linear_cross_entropy must be given");
    const auto own_cross_entropy = read_struct("cross_entropy", given.cross_entropy);
    if (given.cross_entropy != nullptr) given.cross_entropy = &own_cross_entropy;
    const auto own_linear_cross_entropy =
        read_struct("linear_cross_entropy", given.linear_cross_entropy);
    if (given.linear_cross_entropy != nullptr)
      given.linear_cross_entropy = &own_linear_cross_entropy;
    const WorkspaceBytes needed =
        jagged_loss_workspace_bytes(&required("runtime", runtime), given, backward);
    if (minimum != nullptr) *minimum = needed.minimum;
    if (preferred != nullptr) *preferred = needed.preferred;
  });
}
