#include "codegen/arithmetic.h"
#include "codegen/ops/jagged_offsets/problem.h"
#include "runtime/core/call.h"
#include "runtime/ops/jagged_offsets/entry.h"
#include "runtime/support/reject.h"
#include "templates/ops/jagged_offsets/arguments.h"

namespace kiln::runtime {
namespace {

// Each block sums the sums of all those before it, so they must be few.
constexpr std::int64_t kMaxBlocks = 1024;

// A second launch costs about as much as this many rounds.
constexpr std::int64_t kFewestRounds = 4;

struct Scan {
  explicit Scan(const DLTensor* given)
      : lengths("lengths", given, {DType::kInt32, DType::kInt64, DType::kBool}) {
    if (!lengths) reject("lengths must be given");
    if (lengths.rank() != 1) lengths.reject_shape("have one dimension");
    constexpr std::int64_t kRound = device::kScanThreads * device::kScanItems;
    per_block =
        kRound * std::max(kFewestRounds, codegen::ceil_div(lengths.width(), kRound * kMaxBlocks));
    blocks = std::max<std::int64_t>(1, codegen::ceil_div(lengths.width(), per_block));
  }

  std::size_t workspace_bytes() const { return (blocks - 1) * sizeof(device::i64); }

  Tensor lengths;
  std::int64_t per_block;
  std::uint32_t blocks;
};

}  // namespace

void jagged_offsets(Runtime& runtime, const kiln_jagged_offsets_args& args, const kiln_call& call,
                    bool /*backward*/) {
  const Scan scan(args.lengths);
  const Tensor offsets("offsets", args.offsets, kIndices);
  if (!offsets) reject("offsets must be given");
  offsets.require_shape({}, scan.lengths.width() + 1);
  const StatusWord status(call);
  Operands operands;
  operands.read(scan.lengths);
  operands.write_contiguous(offsets, status.tensor());
  Workspace::check(call, scan.workspace_bytes(), operands);

  Executor& executor = runtime.executor(operands.device(), call.stream);
  const LoadedPlan& plan =
      executor.plan_for(codegen::OffsetsProblem{{scan.lengths.dtype()}, offsets.dtype()});
  const Workspace workspace(executor.device(), call, scan.workspace_bytes());
  device::OffsetsArguments arguments{.lengths = scan.lengths.data(),
                                     .stride = scan.lengths.stride(0),
                                     .count = scan.lengths.width(),
                                     .per_block = scan.per_block,
                                     .offsets = offsets.data(),
                                     .block_sums = workspace.at<device::i64>(0),
                                     .only_sums = true,
                                     .fault = status.on(executor.device())};
  const codegen::Launch& launch = plan.plan().launches.front();
  Launcher kernels(plan, call.stream);
  kernels.enqueue(launch, scan.blocks - 1, &arguments);
  arguments.only_sums = false;
  kernels.enqueue(launch, scan.blocks, &arguments);
}

WorkspaceBytes jagged_offsets_workspace_bytes(const Runtime* /*runtime*/,
                                              const kiln_jagged_offsets_args& args,
                                              bool /*backward*/) {
  return WorkspaceBytes::exactly(Scan(args.lengths).workspace_bytes());
}

}  // namespace kiln::runtime
