// The C function of kiln/scale.h.
#include "runtime/ops/scale/scale.h"

#include "runtime/api/boundary.h"

using namespace kiln::runtime;

kiln_status kiln_scale(kiln_runtime* runtime, const kiln_scale_args* args, const kiln_call* call) {
  return serve_call("scale", scale, runtime, args, call);
}
