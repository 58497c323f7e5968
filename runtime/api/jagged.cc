// The C functions of kiln/jagged.h, kiln/matmul.h and kiln/attention.h.
#include "kiln/jagged.h"

#include "runtime/api/boundary.h"
#include "runtime/ops/jagged_attention/attention.h"
#include "runtime/ops/jagged_evaluate/evaluation.h"
#include "runtime/ops/jagged_evaluate/operators.h"
#include "runtime/ops/jagged_loss/loss.h"
#include "runtime/ops/jagged_matmul/matmul.h"
#include "runtime/ops/jagged_offsets/offsets.h"

using namespace kiln::runtime;

namespace {

// `direction` is whether the call is a backward one, if its operator has any.
template <class Args, class... Direction>
kiln_status enqueue(const char* name, kiln_runtime* runtime, const Args* args,
                    const kiln_call* call, Direction... direction) {
  return serve(name, runtime, args, [&](Runtime& checked, const Args& given) {
    evaluate(checked, requests_for(given, direction...), read_struct("call", call));
  });
}

template <class Args, class... Direction>
kiln_status measure(const char* name, kiln_runtime* runtime, const Args* args, size_t* bytes,
                    Direction... direction) {
  return serve(name, runtime, args, [&](Runtime& checked, const Args& given) {
    required("bytes", bytes) = workspace_bytes_for(requests_for(given, direction...), checked);
  });
}

// Calls work(the runtime, the arguments, those of whichever loss they name).
template <class Work>
kiln_status serve_loss(const char* name, kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                       const Work& work) {
  return serve(name, runtime, args, [&](Runtime& checked, const kiln_jagged_loss_args& given) {
    if ((given.cross_entropy == nullptr) == (given.linear_cross_entropy == nullptr))
      reject("exactly one of cross_entropy and linear_cross_entropy must be given");
    if (given.cross_entropy != nullptr) {
      work(checked, given, read_struct("cross_entropy", given.cross_entropy));
    } else {
      work(checked, given, read_struct("linear_cross_entropy", given.linear_cross_entropy));
    }
  });
}

kiln_status enqueue_loss(const char* name, kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                         const kiln_call* call, bool backward) {
  return serve_loss(name, runtime, args,
                    [&](Runtime& checked, const auto& given, const auto& loss) {
                      jagged_loss(checked, given, loss, read_struct("call", call), backward);
                    });
}

}  // namespace

kiln_status kiln_jagged_validate(kiln_runtime* runtime, const kiln_jagged_validate_args* args,
                                 const kiln_call* call) {
  return enqueue("jagged_validate", runtime, args, call);
}

kiln_status kiln_jagged_offsets(kiln_runtime* runtime, const kiln_jagged_offsets_args* args,
                                const kiln_call* call) {
  return serve_call("jagged_offsets", jagged_offsets, runtime, args, call);
}

kiln_status kiln_jagged_offsets_workspace_bytes(kiln_runtime* runtime,
                                                const kiln_jagged_offsets_args* args,
                                                size_t* bytes) {
  return serve("jagged_offsets", runtime, args, [&](Runtime& /*checked*/, const auto& given) {
    required("bytes", bytes) = jagged_offsets_workspace_bytes(given);
  });
}

kiln_status kiln_jagged_copy(kiln_runtime* runtime, const kiln_jagged_copy_args* args,
                             const kiln_call* call) {
  return enqueue("jagged_copy", runtime, args, call);
}

kiln_status kiln_jagged_evaluate(kiln_runtime* runtime, const kiln_jagged_evaluate_args* args,
                                 const kiln_call* call) {
  return enqueue("jagged_evaluate", runtime, args, call);
}

kiln_status kiln_jagged_evaluate_workspace_bytes(kiln_runtime* runtime,
                                                 const kiln_jagged_evaluate_args* args,
                                                 size_t* bytes) {
  return measure("jagged_evaluate", runtime, args, bytes);
}

kiln_status kiln_jagged_reduce(kiln_runtime* runtime, const kiln_jagged_reduce_args* args,
                               const kiln_call* call) {
  return enqueue("jagged_reduce", runtime, args, call, /*backward=*/false);
}

kiln_status kiln_jagged_reduce_backward(kiln_runtime* runtime, const kiln_jagged_reduce_args* args,
                                        const kiln_call* call) {
  return enqueue("jagged_reduce_backward", runtime, args, call, /*backward=*/true);
}

kiln_status kiln_jagged_reduce_workspace_bytes(kiln_runtime* runtime,
                                               const kiln_jagged_reduce_args* args, bool backward,
                                               size_t* bytes) {
  return measure("jagged_reduce", runtime, args, bytes, backward);
}

kiln_status kiln_jagged_normalize(kiln_runtime* runtime, const kiln_jagged_normalize_args* args,
                                  const kiln_call* call) {
  return enqueue("jagged_normalize", runtime, args, call, /*backward=*/false);
}

kiln_status kiln_jagged_normalize_backward(kiln_runtime* runtime,
                                           const kiln_jagged_normalize_args* args,
                                           const kiln_call* call) {
  return enqueue("jagged_normalize_backward", runtime, args, call, /*backward=*/true);
}

kiln_status kiln_jagged_normalize_workspace_bytes(kiln_runtime* runtime,
                                                  const kiln_jagged_normalize_args* args,
                                                  bool backward, size_t* bytes) {
  return measure("jagged_normalize", runtime, args, bytes, backward);
}

kiln_status kiln_jagged_loss(kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                             const kiln_call* call) {
  return enqueue_loss("jagged_loss", runtime, args, call, /*backward=*/false);
}

kiln_status kiln_jagged_loss_backward(kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                                      const kiln_call* call) {
  return enqueue_loss("jagged_loss_backward", runtime, args, call, /*backward=*/true);
}

kiln_status kiln_jagged_loss_workspace_bytes(kiln_runtime* runtime,
                                             const kiln_jagged_loss_args* args, bool backward,
                                             size_t* minimum, size_t* preferred) {
  return serve_loss(
      "jagged_loss", runtime, args, [&](Runtime& checked, const auto& given, const auto& loss) {
        const auto bytes = jagged_loss_workspace_bytes(checked, given, loss, backward);
        if (minimum != nullptr) *minimum = bytes.minimum;
        if (preferred != nullptr) *preferred = bytes.preferred;
      });
}

kiln_status kiln_jagged_matmul(kiln_runtime* runtime, const kiln_jagged_matmul_args* args,
                               const kiln_call* call) {
  return serve("jagged_matmul", runtime, args, [&](Runtime& checked, const auto& given) {
    Matmul(given, /*backward=*/false).run(checked, read_struct("call", call));
  });
}

kiln_status kiln_jagged_matmul_backward(kiln_runtime* runtime, const kiln_jagged_matmul_args* args,
                                        const kiln_call* call) {
  return serve("jagged_matmul_backward", runtime, args, [&](Runtime& checked, const auto& given) {
    Matmul(given, /*backward=*/true).run(checked, read_struct("call", call));
  });
}

kiln_status kiln_jagged_matmul_workspace_bytes(kiln_runtime* runtime,
                                               const kiln_jagged_matmul_args* args, bool backward,
                                               size_t* bytes) {
  return serve("jagged_matmul", runtime, args, [&](Runtime& checked, const auto& given) {
    required("bytes", bytes) = Matmul(given, backward).workspace_bytes(checked);
  });
}

kiln_status kiln_jagged_attention(kiln_runtime* runtime, const kiln_jagged_attention_args* args,
                                  const kiln_call* call) {
  return serve("jagged_attention", runtime, args, [&](Runtime& checked, const auto& given) {
    jagged_attention(checked, given, read_struct("call", call), /*backward=*/false);
  });
}

kiln_status kiln_jagged_attention_backward(kiln_runtime* runtime,
                                           const kiln_jagged_attention_args* args,
                                           const kiln_call* call) {
  return serve("jagged_attention_backward", runtime, args,
               [&](Runtime& checked, const auto& given) {
                 jagged_attention(checked, given, read_struct("call", call), /*backward=*/true);
               });
}

kiln_status kiln_jagged_attention_workspace_bytes(kiln_runtime* runtime,
                                                  const kiln_jagged_attention_args* args,
                                                  bool backward, size_t* bytes) {
  return serve("jagged_attention", runtime, args, [&](Runtime& /*checked*/, const auto& given) {
    required("bytes", bytes) = jagged_attention_workspace_bytes(given, backward);
  });
}
