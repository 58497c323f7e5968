// The function of kiln/scale.h.
#include "kiln/scale.h"

#include "runtime/python/native/function.h"

namespace kiln::python {

void add_scale(std::vector<Function>& functions) {
  using Args = kiln_scale_args;
  const Fields fields = {KILN_FIELD(Args, input, kInput), KILN_FIELD(Args, factor, kInput),
                         KILN_FIELD(Args, out, kOutput)};
  functions.emplace_back("scale", fields, kiln_scale);
}

}  // namespace kiln::python
