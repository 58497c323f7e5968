#include <algorithm>

#include "codegen/ops/scale/problem.h"
#include "runtime/core/operands.h"
#include "runtime/core/scalar.h"
#include "runtime/ops/scale/entry.h"
#include "runtime/support/reject.h"
#include "templates/ops/scale/arguments.h"

namespace kiln::runtime {

void scale(Runtime& runtime, const kiln_scale_args& args, const kiln_call& call,
           bool /*backward*/) {
  const Tensor input("input", args.input, kFloats);
  const ScalarArgument factor("factor", args.factor, nullptr, 1);
  if (!input || !factor.passed() || args.out == nullptr)
    reject("input, factor and out must be given");
  const Tensor out("out", args.out, {input.dtype()});
  if (input.elements() > std::int64_t{1} << 40) input.reject_shape("have at most 2^40 elements");
  input.require_contiguous();
  out.require_shape(input.shape());
  out.require_contiguous();
  device::ScaleArguments arguments{input.data(), out.data(), input.elements(),
                                   factor.for_all_rows(), 0};
  Operands operands;
  operands.read(input, factor.tensor());
  operands.write(out, &input);
  const LoadedPlan& plan = runtime.executor(operands.device(), call.stream)
                               .plan_for(codegen::ScaleProblem{input.dtype()});
  const codegen::Launch& launch = plan.plan().launches.front();
  arguments.blocks = static_cast<device::u32>(
      std::min<std::int64_t>(launch.blocks(input.elements()), launch.tiles.max_workers));
  Launcher(plan, call.stream).enqueue(launch, arguments.blocks, &arguments);
}

}  // namespace kiln::runtime
