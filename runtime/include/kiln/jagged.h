/* Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`. */
/* The part of kiln.h that docs/jagged.md describes. jagged_arguments.h has the types of the fields.
 */
#ifndef KILN_JAGGED_H_
#define KILN_JAGGED_H_

#include "kiln/jagged_arguments.h"
#include "kiln/losses.h"
#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- kiln_jagged_validate ---- */

typedef struct kiln_jagged_validate_args {
  size_t struct_size;
  kiln_jagged_tensor input;
} kiln_jagged_validate_args;

/* Records a fault if the offsets or lengths are bad, as every other call does in passing. */
KILN_API kiln_status kiln_jagged_validate(kiln_runtime* runtime,
                                          const kiln_jagged_validate_args* args,
                                          const kiln_call* call);

/* ---- kiln_jagged_copy ---- */

/* Copies segment by segment. A dense side is padded: [B, ..., L, ...]. */
typedef struct kiln_jagged_copy_args {
  size_t struct_size;
  kiln_jagged_tensor input;
  kiln_number padding; /* What follows each segment in a dense output, by default 0. */
  bool keep_holes;     /* Leaves the output's holes as they are, instead of zeroing them. */
  kiln_jagged_tensor out;
} kiln_jagged_copy_args;

KILN_API kiln_status kiln_jagged_copy(kiln_runtime* runtime, const kiln_jagged_copy_args* args,
                                      const kiln_call* call);

/* ---- kiln_jagged_evaluate ---- */

/* An expression, as docs/expressions.md describes. */
typedef struct kiln_jagged_evaluate_args {
  size_t struct_size;
  const char* expression;
  kiln_operands inputs;
  kiln_dims dims; /* The axes that the expression's reductions cover. */
  bool keep_holes;
  kiln_operands outputs;  /* With the inputs, at most KILN_MAX_OPERANDS. */
  bool strict_subscripts; /* A negative one is a fault, and does not count from the end. */
} kiln_jagged_evaluate_args;

KILN_API kiln_status kiln_jagged_evaluate(kiln_runtime* runtime,
                                          const kiln_jagged_evaluate_args* args,
                                          const kiln_call* call);

/* What the call with these arguments needs. No tensor's data is read. */
KILN_API kiln_status kiln_jagged_evaluate_workspace_bytes(kiln_runtime* runtime,
                                                          const kiln_jagged_evaluate_args* args,
                                                          size_t* bytes);

/* ---- kiln_jagged_reduce ---- */

typedef enum kiln_reducer {
  KILN_REDUCER_SUM = 0,
  KILN_REDUCER_MEAN = 1,
  KILN_REDUCER_VAR = 2,
  KILN_REDUCER_PROD = 3,
  KILN_REDUCER_MIN = 4,
  KILN_REDUCER_MAX = 5,
  KILN_REDUCER_ANY = 6,
  KILN_REDUCER_ALL = 7
} kiln_reducer;

/* A result has the input's shape, with `dims` left out or of extent 1. It is dense if they include
 * the ragged axis, and otherwise has the input's structure. */
typedef struct kiln_jagged_reduce_args {
  size_t struct_size;
  kiln_jagged_tensor input;
  kiln_reducer op;
  kiln_dims dims;                 /* None means all. */
  const double* correction;       /* Of the variance. NULL means 1. */
  kiln_jagged_tensor grad_output; /* A result. */

  kiln_jagged_tensor out;        /* A result, of any type. */
  kiln_jagged_tensor indices;    /* A result: where the minimum or maximum is, or -1. */
  kiln_jagged_tensor grad_input; /* Like the input. */
} kiln_jagged_reduce_args;

/* Writes `out`, `indices` or both. */
KILN_API kiln_status kiln_jagged_reduce(kiln_runtime* runtime, const kiln_jagged_reduce_args* args,
                                        const kiln_call* call);

/* Writes grad_input. For a minimum or maximum it reads `indices`; with none it reads `out`, and
 * shares the gradient among ties. */
KILN_API kiln_status kiln_jagged_reduce_backward(kiln_runtime* runtime,
                                                 const kiln_jagged_reduce_args* args,
                                                 const kiln_call* call);

/* What the call with these arguments needs, or with `backward` what its backward call does. No
 * tensor's data is read. */
KILN_API kiln_status kiln_jagged_reduce_workspace_bytes(kiln_runtime* runtime,
                                                        const kiln_jagged_reduce_args* args,
                                                        bool backward, size_t* bytes);

/* ---- kiln_jagged_normalize ---- */

typedef enum kiln_normalizer {
  KILN_NORMALIZER_SOFTMAX = 0,
  KILN_NORMALIZER_LOG_SOFTMAX = 1,
  KILN_NORMALIZER_LAYER_NORM = 2,
  KILN_NORMALIZER_RMS_NORM = 3
} kiln_normalizer;

/* Softmax and norms. */
typedef struct kiln_jagged_normalize_args {
  size_t struct_size;
  kiln_jagged_tensor input;
  kiln_normalizer op;
  kiln_dims dims;                 /* At least one. */
  const DLTensor* weight;         /* For the norms: shaped as the last regular axes. */
  const DLTensor* bias;           /* For layer norm: likewise. */
  const double* eps;              /* For the norms. NULL means 1e-5. */
  kiln_jagged_tensor grad_output; /* Like the input. */

  kiln_jagged_tensor out;  /* Like the input, and may be the input itself. */
  kiln_jagged_tensor mean; /* Results as of kiln_jagged_reduce, for a norm's backward call. */
  kiln_jagged_tensor rstd;
  kiln_jagged_tensor grad_input;
  const DLTensor* grad_weight;
  const DLTensor* grad_bias;
} kiln_jagged_normalize_args;

KILN_API kiln_status kiln_jagged_normalize(kiln_runtime* runtime,
                                           const kiln_jagged_normalize_args* args,
                                           const kiln_call* call);

/* Writes the gradients that are given. A softmax reads `out`, and needs no input. A norm reads the
 * input, weight and rstd, and layer norm the mean too. */
KILN_API kiln_status kiln_jagged_normalize_backward(kiln_runtime* runtime,
                                                    const kiln_jagged_normalize_args* args,
                                                    const kiln_call* call);

/* What the call with these arguments needs, or with `backward` what its backward call does. No
 * tensor's data is read. */
KILN_API kiln_status kiln_jagged_normalize_workspace_bytes(kiln_runtime* runtime,
                                                           const kiln_jagged_normalize_args* args,
                                                           bool backward, size_t* bytes);

/* ---- kiln_jagged_offsets ---- */

typedef struct kiln_jagged_offsets_args {
  size_t struct_size;
  const DLTensor* lengths; /* [B] int32, int64 or bool. */
  const DLTensor* offsets; /* The output: [B + 1] int32 or int64, from 0. */
} kiln_jagged_offsets_args;

KILN_API kiln_status kiln_jagged_offsets(kiln_runtime* runtime,
                                         const kiln_jagged_offsets_args* args,
                                         const kiln_call* call);

/* What the call with these arguments needs. No tensor's data is read. */
KILN_API kiln_status kiln_jagged_offsets_workspace_bytes(kiln_runtime* runtime,
                                                         const kiln_jagged_offsets_args* args,
                                                         size_t* bytes);

/* ---- kiln_jagged_loss ---- */

/* A loss whose T rows, with a class index for each, are the values of a jagged tensor. Holes and
 * the last `shift` rows of each segment are ignored. Every output of an ignored row is 0, or -1 for
 * a class. */
typedef struct kiln_jagged_loss_args {
  size_t struct_size;
  const kiln_cross_entropy_args* cross_entropy; /* Set one of these two. */
  const kiln_linear_cross_entropy_args* linear_cross_entropy;
  const DLTensor* offsets;
  const DLTensor* lengths;
  int64_t shift; /* Row t of a segment predicts its target t + shift. */

  /* Both are [B] fp32, and need KILN_REDUCTION_NONE. */
  const DLTensor* grad_segment_loss; /* Takes the place of grad_output. */
  const DLTensor* segment_loss;      /* An output: the sum of each segment's losses. */
} kiln_jagged_loss_args;

KILN_API kiln_status kiln_jagged_loss(kiln_runtime* runtime, const kiln_jagged_loss_args* args,
                                      const kiln_call* call);

KILN_API kiln_status kiln_jagged_loss_backward(kiln_runtime* runtime,
                                               const kiln_jagged_loss_args* args,
                                               const kiln_call* call);

/* As kiln_linear_cross_entropy_workspace_bytes. No tensor's data is read. */
KILN_API kiln_status kiln_jagged_loss_workspace_bytes(kiln_runtime* runtime,
                                                      const kiln_jagged_loss_args* args,
                                                      bool backward, size_t* minimum,
                                                      size_t* preferred);

#ifdef __cplusplus
}
#endif

#endif /* KILN_JAGGED_H_ */
