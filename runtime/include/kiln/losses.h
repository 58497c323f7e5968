/* Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`. */
/* The part of kiln.h that docs/cross-entropy.md and docs/linear-cross-entropy.md describe. */
#ifndef KILN_LOSSES_H_
#define KILN_LOSSES_H_

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- kiln_cross_entropy ---- */

typedef enum kiln_reduction {
  KILN_REDUCTION_MEAN = 0,
  KILN_REDUCTION_SUM = 1,
  KILN_REDUCTION_NONE = 2
} kiln_reduction;

/* The last dimension of a shard's summary, with k top classes and G given ones. */
#define KILN_SHARD_SUMMARY_WIDTH(k, G) (8 + 2 * (k) + (G))

/* "..." stands for the leading dimensions of the logits, and V for their last. */
typedef struct kiln_cross_entropy_args {
  size_t struct_size;

  const DLTensor* logits;        /* [..., V] fp16, bf16 or fp32. */
  const DLTensor* target;        /* [...] int32 or int64 classes, or [..., V] probabilities. */
  const DLTensor* weight;        /* [V] class weights. */
  const DLTensor* target_logit;  /* [...] or [..., K]; `logits` then holds partial lse values. */
  const DLTensor* given_classes; /* [..., G] int32 or int64. -1 is padding. */

  kiln_reduction reduction;
  const int64_t* ignore_index; /* NULL means -100. */
  const float* label_smoothing;
  const float* softcap;
  kiln_scalar temperature; /* One, or one for each row. Applied after softcap. */
  const float* z_loss;
  const int64_t* valid_classes; /* Columns from this one on are padding. */
  kiln_scalar divisor;          /* Replaces the divisor of a mean. */
  kiln_scalar grad_output;      /* One, or one for each row with KILN_REDUCTION_NONE. */
  bool batch_invariant;

  /* Outputs. All but grad_logits are contiguous, and fp32 unless marked. */
  const DLTensor* loss;            /* One element, or [...] with KILN_REDUCTION_NONE. */
  const DLTensor* grad_logits;     /* Like the logits, and may be the logits themselves. */
  const DLTensor* lse;             /* [...] */
  const DLTensor* statistics;      /* [..., 2], for kiln_cross_entropy_backward. */
  const DLTensor* entropy;         /* [...] */
  const DLTensor* argmax;          /* [...] int64 */
  const DLTensor* rank;            /* [...] int64 */
  const DLTensor* top_classes;     /* [..., k] int64, with k at most 256. */
  const DLTensor* top_log_probs;   /* [..., k] */
  const DLTensor* given_log_probs; /* [..., G] */

  /* With class_start, the columns are one shard of the classes, and docs/vocabulary-parallelism.md
   * applies. A forward call then writes shard_summary alone, or, once it is given shard_summaries,
   * its other outputs. `statistics` is [..., 3]. */
  const int64_t* class_start;
  const DLTensor* shard_summary;   /* [..., KILN_SHARD_SUMMARY_WIDTH(k, G)] int32 */
  const DLTensor* shard_summaries; /* Those of all the shards, stacked along a first dimension. */
} kiln_cross_entropy_args;

/* Enqueues the work and returns. */
KILN_API kiln_status kiln_cross_entropy(kiln_runtime* runtime, const kiln_cross_entropy_args* args,
                                        const kiln_call* call);

/* Writes grad_logits alone. Takes the forward call's inputs and options, and reads `statistics`. */
KILN_API kiln_status kiln_cross_entropy_backward(kiln_runtime* runtime,
                                                 const kiln_cross_entropy_args* args,
                                                 const kiln_call* call);

/* The workspace that is enough for either call with these arguments. No tensor's data is read. */
KILN_API kiln_status kiln_cross_entropy_workspace_bytes(kiln_runtime* runtime,
                                                        const kiln_cross_entropy_args* args,
                                                        size_t* bytes);

/* ---- kiln_linear_cross_entropy ---- */

/* PyTorch's names. Sums are fp32 under all of them. KILN_ACC_COMPACT prefers a workspace of at most
 * 1 GiB. */
typedef enum kiln_acc_policy {
  KILN_ACC_AUTO = 0,
  KILN_ACC_ACCURATE = 1,
  KILN_ACC_BALANCED = 2,
  KILN_ACC_COMPACT = 3
} kiln_acc_policy;

/* A filter_eps of 2^-12 for bf16, 2^-15 for fp16 and 2^-28 for fp32. */
#define KILN_FILTER_AUTO (-1.0F)

/* Cross entropy of input x transposed linear_weight + linear_bias, whose logits are never whole in
 * memory. "..." stands for the input's leading dimensions, "*" for a K-dimensional classifier's own
 * (usually none), and S for the two together, less what `shift` removes. Fields without a comment
 * are as in kiln_cross_entropy_args, with S for "...". */
typedef struct kiln_linear_cross_entropy_args {
  size_t struct_size;

  const DLTensor* input;         /* [..., D] fp16, bf16 or fp32. */
  const DLTensor* linear_weight; /* [V, *, D] of the input's type, or fp32. */
  const DLTensor* linear_bias;   /* [V, *] */
  const DLTensor* target;        /* [..., *] classes, or [..., V, *] probabilities. */
  const DLTensor* weight;
  const DLTensor* given_classes;

  kiln_reduction reduction;
  const int64_t* ignore_index;
  const float* label_smoothing;
  const float* softcap;
  kiln_scalar temperature;
  const float* z_loss;
  const int64_t* valid_classes;
  kiln_scalar divisor;
  int64_t shift;      /* Along the last of "...", row t predicts target t + shift. */
  bool token_scaling; /* Scales each loss by its target's probability, taken as a constant. */
  bool batch_invariant;

  kiln_scalar grad_output;
  kiln_scalar grad_lse;     /* The upstream gradient of lse: one, or [S]. */
  kiln_scalar grad_entropy; /* That of entropy, which must be given too. */
  bool accumulate;          /* Adds to grad_linear_weight and grad_linear_bias. */

  int64_t batch_chunk_size; /* The most rows at a time, rounded up to 64. 0 leaves it to Kiln. */
  kiln_acc_policy acc_policy;
  const DLDataType* acc_dtype; /* fp32 or the input's type. It changes nothing. */

  /* Outputs. Gradients have unit stride along D, and the rest are contiguous. */
  const DLTensor* loss;
  const DLTensor* grad_input;         /* Like the input. */
  const DLTensor* grad_linear_weight; /* Its shape, and fp32 or the input's type. */
  const DLTensor* grad_linear_bias;   /* Its shape, and any float type. */
  const DLTensor* lse;
  const DLTensor* statistics; /* [S, 4], for kiln_linear_cross_entropy_backward. */
  const DLTensor* entropy;
  const DLTensor* argmax;
  const DLTensor* accuracy; /* Like the loss: the share of rows whose argmax is their target. */
  const DLTensor* rank;
  const DLTensor* top_classes;
  const DLTensor* top_log_probs;
  const DLTensor* given_log_probs;

  const int64_t* class_start; /* With it, grad_input is fp32, for the caller to sum over shards. */
  const DLTensor* shard_summary;
  const DLTensor* shard_summaries;

  /* Gradients leave out the tiles whose probabilities are all under filter_eps, as
   * docs/gradient-filtering.md describes. A call with no gradient passes over these. */
  const float* filter_eps; /* From 0 to 1, or KILN_FILTER_AUTO. */
  bool exact_grad_input;
  bool exact_grad_linear_weight; /* And the bias's. */
  /* [2]: the share of tiles kept, and a bound on the mass dropped. */
  const DLTensor* filter_report;

  const DLTensor* grad_given_log_probs; /* [S, G] fp32: the upstream gradient of those. */
  const DLTensor* mean_logit;           /* [S], after softcap and temperature. */
  const DLTensor* log_sum_sq_probs;     /* [S]: ln of the sum of p^2. */

  /* fp32, with one dimension of any size. A forward call with no gradients keeps in it the
   * exponentials of as many rows as fit. A backward call may write over them, and saves a GEMM for
   * those rows. */
  const DLTensor* exponentials;
  bool allow_tf32; /* cuBLAS may round fp32 operands to TF32. */
} kiln_linear_cross_entropy_args;

/* Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is 0 and there
 * is no workspace, it allocates the preferred size. */
KILN_API kiln_status kiln_linear_cross_entropy(kiln_runtime* runtime,
                                               const kiln_linear_cross_entropy_args* args,
                                               const kiln_call* call);

/* Writes gradients alone, and can be repeated. Takes the forward call's inputs and options, and
 * reads `statistics`. It reads `entropy` and `given_log_probs` if they have upstream gradients. */
KILN_API kiln_status kiln_linear_cross_entropy_backward(kiln_runtime* runtime,
                                                        const kiln_linear_cross_entropy_args* args,
                                                        const kiln_call* call);

/* The least workspace that the forward or the backward call can use, and the size past which it
 * gains little. Either pointer may be NULL. No tensor's data is read. */
KILN_API kiln_status kiln_linear_cross_entropy_workspace_bytes(
    kiln_runtime* runtime, const kiln_linear_cross_entropy_args* args, bool backward,
    size_t* minimum, size_t* preferred);

/* ---- kiln_linear_divergence ---- */

/* The divergence between the softmax of a student's linear layer and a teacher's, as
 * docs/linear-divergence.md describes. Fields without a comment are as in
 * kiln_linear_cross_entropy_args, and are the student's. */
typedef struct kiln_linear_divergence_args {
  size_t struct_size;

  const DLTensor* input;
  const DLTensor* linear_weight;         /* [V, D] */
  const DLTensor* linear_bias;           /* [V] */
  const DLTensor* teacher_input;         /* [..., E], of any float type. */
  const DLTensor* teacher_linear_weight; /* [V, E] of that type, or fp32. */
  const DLTensor* teacher_linear_bias;   /* [V] */
  const DLTensor* target; /* [...] int32 or int64. It only says which rows are ignored. */

  /* 0 or NULL for forward KL, 1 for reverse KL, and between them Jensen-Shannon. */
  const float* beta;
  const float* temperature; /* Divides both sides' logits, last. */
  const float* logit_scale; /* Multiplies the logits, before softcap. */
  const float* teacher_logit_scale;
  const float* softcap;
  const float* teacher_softcap;
  kiln_reduction reduction;
  const int64_t* ignore_index;
  const int64_t* valid_classes;
  kiln_scalar divisor;
  int64_t shift;
  kiln_scalar grad_output;
  bool accumulate;

  /* Outputs. The loss must be given. */
  const DLTensor* loss;
  const DLTensor* entropy;
  const DLTensor* grad_input;
  const DLTensor* grad_linear_weight;
  const DLTensor* grad_linear_bias;

  bool allow_tf32;
} kiln_linear_divergence_args;

/* Enqueues the work and returns. It uses at most the call's workspace_bytes; if that is 0 and there
 * is no workspace, it allocates the preferred size. */
KILN_API kiln_status kiln_linear_divergence(kiln_runtime* runtime,
                                            const kiln_linear_divergence_args* args,
                                            const kiln_call* call);

/* The least workspace that the call can use, and the size past which it gains little. Either
 * pointer may be NULL. No tensor's data is read. */
KILN_API kiln_status kiln_linear_divergence_workspace_bytes(kiln_runtime* runtime,
                                                            const kiln_linear_divergence_args* args,
                                                            size_t* minimum, size_t* preferred);

#ifdef __cplusplus
}
#endif

#endif /* KILN_LOSSES_H_ */
