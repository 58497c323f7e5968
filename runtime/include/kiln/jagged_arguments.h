/* The types that the arguments of the operators on jagged tensors have. */
#ifndef KILN_JAGGED_ARGUMENTS_H_
#define KILN_JAGGED_ARGUMENTS_H_

#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* B segments that agree in every extent but one, stored end to end. Axes are counted in the logical
 * shape [B, ..., j, ...], whose axis a is axis a - 1 of `values`. With no offsets it is the dense
 * tensor `values`, and with no values it is absent. */
typedef struct kiln_jagged_tensor {
  const DLTensor* values;  /* fp16, bf16, fp32, int32, int64 or bool, with any strides. */
  const DLTensor* offsets; /* [B + 1] int32 or int64, which never fall: where segments start. */
  const DLTensor* lengths; /* [B], or NULL if each segment reaches the next. */
  int64_t ragged_dim;      /* The axis j. 0 means 1. */
} kiln_jagged_tensor;

/* A number on the host: set one of them, or neither. */
typedef struct kiln_number {
  const double* real;
  const int64_t* integer;
} kiln_number;

/* Axes, where negative ones count from the end. */
typedef struct kiln_dims {
  const int64_t* items;
  size_t count;
} kiln_dims;

#define KILN_MAX_OPERANDS 16

/* A tensor or a number, by the name that the expression has for it. */
typedef struct kiln_operand {
  const char* name;
  kiln_jagged_tensor tensor;
  kiln_number number;
} kiln_operand;

typedef struct kiln_operands {
  const kiln_operand* items;
  size_t count;
} kiln_operands;

#ifdef __cplusplus
}
#endif

#endif /* KILN_JAGGED_ARGUMENTS_H_ */
