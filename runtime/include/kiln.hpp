// Generated from codegen/ops/NAME/declaration.py by `tools/dev generate`.
// Kiln's C++ API: the C API of kiln.h with ownership, optionals and exceptions. It is all in
// headers, so a program and the library need not share a compiler or a standard library.
#ifndef KILN_HPP_
#define KILN_HPP_

#include "kiln.h"
#include "kiln/attention.hpp"
#include "kiln/custom.hpp"
#include "kiln/jagged.hpp"
#include "kiln/losses.hpp"
#include "kiln/matmul.hpp"
#include "kiln/normalize.hpp"
#include "kiln/runtime.hpp"
#include "kiln/sample.hpp"
#include "kiln/scale.hpp"
#include "kiln/tuning.hpp"

#endif  // KILN_HPP_
