/* Generated from codegen/ops/sample/declaration.py by `tools/dev generate`. */
/* The part of kiln.h that docs/sampling.md describes. */
#ifndef KILN_SAMPLE_H_
#define KILN_SAMPLE_H_

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- kiln_sample ---- */

/* Draws a class for each of M rows. The options are in the order in which they apply. A setting's
 * tensor has one element, or one for each row. */
typedef struct kiln_sample_args {
  size_t struct_size;
  const DLTensor* logits;       /* [M, V] fp16, bf16 or fp32, with stride 1 along V. */
  const int64_t* valid_classes; /* Columns from this one on are padding. */
  const float* softcap;
  const DLTensor* penalty_classes; /* [M, P] int32 or int64, contiguous. -1 is padding. */
  const DLTensor* penalty_factors; /* [M, P] fp32. Divides a logit above 0, or multiplies. */
  const DLTensor* penalty_addends; /* [M, P] fp32. Is then added. */
  const DLTensor* allowed;   /* [M, ceil(V / 32)] int32: bit c % 32 of word c / 32 is class c. */
  kiln_scalar temperature;   /* 0 is greedy. */
  int64_t top_k;             /* 0 or less keeps all. */
  const DLTensor* row_top_k; /* int32 or int64, in its place. */
  kiln_scalar top_p;
  kiln_scalar min_p;

  /* Rows with the same seed and offset get the same noise. */
  int64_t seed;
  const DLTensor* row_seed; /* int32 or int64, in its place. */
  int64_t seed_offset;
  const DLTensor* row_seed_offset; /* Likewise. */

  bool batch_invariant;       /* log_prob is minus the batch-invariant loss, bit for bit. */
  const int64_t* class_start; /* The columns are a shard of the classes, from this one. */

  /* Outputs. They are contiguous, and all but the first are optional. */
  const DLTensor* token;         /* [M] int64 */
  const DLTensor* log_prob;      /* [M] fp32, before top_k, top_p and min_p. */
  const DLTensor* top_classes;   /* [M, n] int64, with n at most 256. */
  const DLTensor* top_log_probs; /* [M, n] fp32 */
  const DLTensor* lse;           /* [M] fp32 */
  const DLTensor* score;         /* [M] fp32. The shard with the highest has the token. */
} kiln_sample_args;

/* Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is 0 and there
 * is no workspace, it allocates the preferred size. */
KILN_API kiln_status kiln_sample(kiln_runtime* runtime, const kiln_sample_args* args,
                                 const kiln_call* call);

/* The least workspace that the call can use, and the size past which it gains little. Either
 * pointer may be NULL. No tensor's data is read. */
KILN_API kiln_status kiln_sample_workspace_bytes(kiln_runtime* runtime,
                                                 const kiln_sample_args* args, size_t* minimum,
                                                 size_t* preferred);

/* ---- kiln_linear_sample ---- */

/* The same for the logits input * linear_weight^T + linear_bias. The rows of both matrices start at
 * multiples of 16 bytes. Other fields are as in kiln_sample_args. */
typedef struct kiln_linear_sample_args {
  size_t struct_size;
  const DLTensor* input;         /* [M, D] fp16, bf16 or fp32. */
  const DLTensor* linear_weight; /* [V, D] of that type. */
  const DLTensor* linear_bias;   /* [V] of any float type, contiguous. Optional. */
  const int64_t* valid_classes;
  const float* softcap;
  const DLTensor* penalty_classes;
  const DLTensor* penalty_factors;
  const DLTensor* penalty_addends;
  const DLTensor* allowed;
  kiln_scalar temperature;
  int64_t top_k;
  const DLTensor* row_top_k;
  kiln_scalar top_p;
  kiln_scalar min_p;
  int64_t seed;
  const DLTensor* row_seed;
  int64_t seed_offset;
  const DLTensor* row_seed_offset;
  bool batch_invariant;
  const int64_t* class_start;
  const DLTensor* token;
  const DLTensor* log_prob;
  const DLTensor* top_classes;
  const DLTensor* top_log_probs;
  const DLTensor* lse;
  const DLTensor* score;
} kiln_linear_sample_args;

/* Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is 0 and there
 * is no workspace, it allocates the preferred size. */
KILN_API kiln_status kiln_linear_sample(kiln_runtime* runtime, const kiln_linear_sample_args* args,
                                        const kiln_call* call);

/* The least workspace that the call can use, and the size past which it gains little. Either
 * pointer may be NULL. No tensor's data is read. */
KILN_API kiln_status kiln_linear_sample_workspace_bytes(kiln_runtime* runtime,
                                                        const kiln_linear_sample_args* args,
                                                        size_t* minimum, size_t* preferred);

#ifdef __cplusplus
}
#endif

#endif /* KILN_SAMPLE_H_ */
