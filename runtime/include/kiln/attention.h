/* Generated from codegen/ops/jagged_attention/declaration.py by `tools/dev generate`. */
/* The part of kiln.h that docs/attention.md describes. */
#ifndef KILN_ATTENTION_H_
#define KILN_ATTENTION_H_

#include "kiln/jagged.h"
#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What makes weights of the scores. */
typedef enum kiln_activation {
  KILN_ACTIVATION_SOFTMAX = 0,
  KILN_ACTIVATION_SILU = 1
} kiln_activation;

#define KILN_MAX_CAPTURES 8

/* Attention along the ragged axis, within each segment. Each tensor may also be [B, H, j, ...], or,
 * if all are, have no axis of heads. Those with the queries' j have the very offsets and lengths
 * that `query` has, and the others those of `key`. */
typedef struct kiln_jagged_attention_args {
  size_t struct_size;
  kiln_jagged_tensor query; /* [B, j, H, E] fp16, bf16 or fp32, with E at most 256. */
  kiln_jagged_tensor key;   /* [B, j, G, E] of that type, where G divides H. */
  kiln_jagged_tensor value; /* [B, j, G, Ev], with Ev at most 256. */
  const float* scale;       /* Of the scores. NULL means 1 / sqrt(E). */

  /* Query i is level with key i, or with align_bottom_right the last query with the last key. */
  bool is_causal; /* A query sees no key after that. */
  bool align_bottom_right;
  const int64_t* window_left;  /* It sees at most so many keys before that, */
  const int64_t* window_right; /* and so many after. */

  kiln_activation activation;
  const float* output_scale; /* NULL means 1. */

  const float* dropout_p;
  int64_t seed;
  int64_t seed_offset;
  const DLTensor* random_state; /* [2] int64, which takes the place of those two. */

  const char* score_mod; /* Expressions, as in docs/expressions.md. */
  const char* mask_mod;
  kiln_operands captures; /* The dense tensors and numbers that they name. */

  kiln_jagged_tensor grad_output;
  kiln_jagged_tensor grad_lse; /* Optional. */

  kiln_jagged_tensor out;        /* [B, j, H, Ev] */
  kiln_jagged_tensor lse;        /* [B, j, H] fp32, for a softmax. Optional. */
  kiln_jagged_tensor statistics; /* [B, j, H, 2] fp32, opaque, for a softmax's backward call. */
  kiln_jagged_tensor grad_query;
  kiln_jagged_tensor grad_key;
  kiln_jagged_tensor grad_value;
  kiln_operands grad_captures; /* Contiguous fp32, each with its capture's name and shape. */

  const DLTensor* sinks; /* [H] fp32, contiguous: a logit that joins the softmax, with no value. */
  const DLTensor* grad_sinks; /* Like `sinks`. */
  bool nondeterministic;      /* grad_query may be summed in any order. */

  /* With a page table, `key` and `value` are dense, [pages, page size, G, ...], and there is no
   * backward call. The page size is a power of two from 16. */
  const DLTensor* page_table; /* [B, P] int32 or int64: each segment's pages, in order. */
  const DLTensor* kv_lengths; /* [B] int32 or int64, contiguous: its number of keys. */
} kiln_jagged_attention_args;

KILN_API kiln_status kiln_jagged_attention(kiln_runtime* runtime,
                                           const kiln_jagged_attention_args* args,
                                           const kiln_call* call);

/* Writes the gradients that are given. It takes the forward call's inputs and options, and for a
 * softmax reads `out` and `statistics`. */
KILN_API kiln_status kiln_jagged_attention_backward(kiln_runtime* runtime,
                                                    const kiln_jagged_attention_args* args,
                                                    const kiln_call* call);

/* What the call with these arguments needs, or with `backward` what its backward call does. No
 * tensor's data is read. */
KILN_API kiln_status kiln_jagged_attention_workspace_bytes(kiln_runtime* runtime,
                                                           const kiln_jagged_attention_args* args,
                                                           bool backward, size_t* bytes);

#ifdef __cplusplus
}
#endif

#endif /* KILN_ATTENTION_H_ */
