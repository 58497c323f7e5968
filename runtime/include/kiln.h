/* Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`. */
/* Kiln's C API. docs/api.md explains the conventions.
 *
 * Zero a struct, set its struct_size to its sizeof, and fill in what you need: zero or NULL is
 * every field's default. Nothing that a struct points to on the host is kept after the call. */
#ifndef KILN_H_
#define KILN_H_

#include "kiln/attention.h"
#include "kiln/custom.h"
#include "kiln/jagged.h"
#include "kiln/losses.h"
#include "kiln/matmul.h"
#include "kiln/normalize.h"
#include "kiln/runtime.h"
#include "kiln/sample.h"
#include "kiln/scale.h"
#include "kiln/tuning.h"

#endif /* KILN_H_ */
