/* Generated from codegen/ops/normalize/declaration.py by `tools/dev generate`. */
/* The part of kiln.h that docs/normalize.md describes. */
#ifndef KILN_NORMALIZE_H_
#define KILN_NORMALIZE_H_

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What is done to a row. */
typedef enum kiln_row_function {
  KILN_ROW_FUNCTION_SOFTMAX = 0,
  KILN_ROW_FUNCTION_LOG_SOFTMAX = 1,
  KILN_ROW_FUNCTION_LAYER_NORM = 2,
  KILN_ROW_FUNCTION_RMS_NORM = 3
} kiln_row_function;

/* A softmax or a norm along the last dimension, which has stride 1 in every tensor. Those with no
 * other comment have the input's shape and type. */
typedef struct kiln_normalize_args {
  size_t struct_size;
  kiln_row_function function;
  const DLTensor* input;    /* [..., N] fp16, bf16 or fp32, with N from 1 to 2^30. */
  const DLTensor* residual; /* Optional. It is added to the input first. */
  const DLTensor* weight;   /* [N] fp16, bf16 or fp32. Optional, and for a norm, as is the next. */
  const DLTensor* bias;     /* [N], of the weight's type if there is one. */
  const float* eps;         /* Added to a norm's variance. NULL means 1e-5. */

  const DLTensor* grad_output;
  const DLTensor* grad_sum; /* Optional. */

  const DLTensor* out; /* It may be the input itself, if a backward call will not need that. */
  const DLTensor* sum; /* input + residual. Optional. It may be the residual itself. */
  const DLTensor* statistics;  /* [..., 2] fp32, contiguous, for a norm's backward call. */
  const DLTensor* grad_input;  /* It is the residual's gradient too. */
  const DLTensor* grad_weight; /* Optional, and like the weight. */
  const DLTensor* grad_bias;   /* Optional, and like the bias. */
} kiln_normalize_args;

KILN_API kiln_status kiln_normalize(kiln_runtime* runtime, const kiln_normalize_args* args,
                                    const kiln_call* call);

/* It takes the forward call's arguments. A softmax reads only `out` of them. A norm reads
 * `statistics`, the weight, and `sum` if that is given, or else the input. */
KILN_API kiln_status kiln_normalize_backward(kiln_runtime* runtime, const kiln_normalize_args* args,
                                             const kiln_call* call);

/* What the call with these arguments needs, or with `backward` what its backward call does. No
 * tensor's data is read. */
KILN_API kiln_status kiln_normalize_workspace_bytes(kiln_runtime* runtime,
                                                    const kiln_normalize_args* args, bool backward,
                                                    size_t* bytes);

#ifdef __cplusplus
}
#endif

#endif /* KILN_NORMALIZE_H_ */
