/* Generated from codegen/ops/scale/declaration.py by `tools/dev generate`. */
/* The part of kiln.h that applies an upstream gradient to gradients computed ahead of it. */
#ifndef KILN_SCALE_H_
#define KILN_SCALE_H_

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_scale_args {
  size_t struct_size;
  const DLTensor* input; /* Contiguous fp16, bf16 or fp32, with at most 2^40 elements. */
  kiln_scalar factor;
  const DLTensor* out; /* Like the input, and may be the input itself. */
} kiln_scale_args;

/* Enqueues out = factor * input, in fp32 and rounded once. A zero stays zero, even times NaN. In
 * place, a factor of 1 moves no memory, even if it is on the device. It needs no workspace. */
KILN_API kiln_status kiln_scale(kiln_runtime* runtime, const kiln_scale_args* args,
                                const kiln_call* call);

#ifdef __cplusplus
}
#endif

#endif /* KILN_SCALE_H_ */
