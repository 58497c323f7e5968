/* The part of kiln.h that runs your own kernels. docs/custom-operators.md describes them. */
#ifndef KILN_CUSTOM_H_
#define KILN_CUSTOM_H_

#include "kiln/jagged_arguments.h"
#include "kiln/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Set `folder`, or else the other two. */
typedef struct kiln_operator_source {
  size_t struct_size;
  const char* folder;       /* It has an operator.json. */
  const char* declaration;  /* The text of one. */
  const char* const* files; /* A path, that file's text, the next path and so on, and then NULL. */
} kiln_operator_source;

/* Reads an operator, which then takes the place of any with its name in this runtime. `*name`,
 * unless that is NULL, is valid as long as the runtime. */
KILN_API kiln_status kiln_register_operator(kiln_runtime* runtime,
                                            const kiln_operator_source* source, const char** name);

/* Operands have the names of the declaration's fields. A tensor is `tensor.values`. */
typedef struct kiln_custom_args {
  size_t struct_size;
  const char* op;
  kiln_operands inputs; /* Tensors and scalars. */
  kiln_operands outputs;
} kiln_custom_args;

/* Enqueues an operator that is registered, or on the operator path. It needs no workspace. */
KILN_API kiln_status kiln_custom(kiln_runtime* runtime, const kiln_custom_args* args,
                                 const kiln_call* call);

/* Its fields, in JSON that is valid as long as the runtime. This is for Kiln's own bindings, and
 * its form may change in any release. */
KILN_API kiln_status kiln_describe_operator(kiln_runtime* runtime, const char* op,
                                            const char** json);

#ifdef __cplusplus
}
#endif

#endif /* KILN_CUSTOM_H_ */
