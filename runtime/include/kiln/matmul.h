/* Generated from codegen/ops/jagged_matmul/declaration.py by `tools/dev generate`. */
/* The part of kiln.h that docs/matmul.md describes. */
#ifndef KILN_MATMUL_H_
#define KILN_MATMUL_H_

#include "kiln/jagged.h"
#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each segment's input x other. The last two axes are a matrix's, and the others broadcast. At
 * least one operand is jagged, and all that are have the very same offsets and lengths. The result
 * is jagged too, unless the ragged axis is the one that is contracted. All have one type: fp16,
 * bf16 or fp32. */
typedef struct kiln_jagged_matmul_args {
  size_t struct_size;
  kiln_jagged_tensor input; /* [B, ..., M, K] */
  kiln_jagged_tensor other; /* [B, ..., K, N] */
  bool transpose_input;     /* It and its gradient have their last two axes the other way round. */
  bool transpose_other;     /* Likewise, as a linear layer's weight does. */
  const DLTensor* bias;     /* [N], for an `other` that is dense. */
  kiln_jagged_tensor grad_output;

  kiln_jagged_tensor out; /* [B, ..., M, N] */
  kiln_jagged_tensor grad_input;
  kiln_jagged_tensor grad_other;
  const DLTensor* grad_bias;

  bool allow_tf32; /* cuBLAS may round fp32 operands to TF32. */
} kiln_jagged_matmul_args;

KILN_API kiln_status kiln_jagged_matmul(kiln_runtime* runtime, const kiln_jagged_matmul_args* args,
                                        const kiln_call* call);

/* Writes the gradients that are given, from the operands and grad_output. */
KILN_API kiln_status kiln_jagged_matmul_backward(kiln_runtime* runtime,
                                                 const kiln_jagged_matmul_args* args,
                                                 const kiln_call* call);

/* What the call with these arguments needs, or with `backward` what its backward call does. No
 * tensor's data is read. */
KILN_API kiln_status kiln_jagged_matmul_workspace_bytes(kiln_runtime* runtime,
                                                        const kiln_jagged_matmul_args* args,
                                                        bool backward, size_t* bytes);

#ifdef __cplusplus
}
#endif

#endif /* KILN_MATMUL_H_ */
