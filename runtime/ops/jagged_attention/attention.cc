#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "runtime/core/call.h"
#include "runtime/core/scalar.h"
#include "runtime/core/text_problem.h"
#include "runtime/ops/jagged_attention/attention_call.h"
#include "runtime/ops/jagged_attention/captures.h"
#include "runtime/ops/jagged_attention/entry.h"
#include "runtime/ops/jagged_attention/inputs.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using enum codegen::AttentionRole;
using Args = kiln_jagged_attention_args;

constexpr std::size_t kNoLimit = std::numeric_limits<std::size_t>::max();

constexpr FloatRange kFinite = {-kLargestFloat, kLargestFloat, "finite"};

// One call, from its checks to its launches.
class Attention : AttentionInputs {
 public:
  Attention(const Args& args, bool backward)
      : AttentionInputs(args),
        backward_(backward),
        captures_(args, backward),
        random_state_("random_state", args.random_state, {DType::kInt64}),
        sinks_("sinks", args.sinks, {DType::kFloat32}),
        grad_sinks_("grad_sinks", backward ? args.grad_sinks : nullptr, {DType::kFloat32}) {
    take_options(args);
    take_sinks();
    if (!is_softmax && (args.lse.values != nullptr || args.grad_lse.values != nullptr ||
                        args.statistics.values != nullptr))
      reject("only a softmax has lse and statistics");
    if (!backward || is_softmax) take_results(args);
    if (backward) take_gradients(args);
  }

  void run(Runtime& runtime, const kiln_call& call) {
    const StatusWord status(call);
    Operands operands;
    check_memory(operands);
    operands.write(status.tensor());
    const codegen::AttentionForm form = AttentionInputs::form(is_aligned(), backward_);
    const std::size_t fewest_bytes = AttentionWorkspace::within(0, sizes(form), false).bytes;
    Workspace::check(call, fewest_bytes, operands);
    const auto problem = [&] { return captures_.problem(form); };
    Executor& executor = executor_for(runtime, operands.device(), call.stream, problem);
    const auto describe = [&] { return entry_for(problem()); };
    const PublicCall scope(describe);
    const LoadedPlan& plan = executor.plan_for<codegen::AttentionProblem>(
        captures_.key(form), problem,
        {queries() + typical_key_rows() * key.heads(), query.width() << 16 | value.width()});
    Launcher kernels(plan, call.stream);
    const AttentionWorkspace layout = layout_for(kernels, form, call);
    Workspace::check(call, layout.bytes, operands);
    shared_.splits.count = layout.splits;
    for (const codegen::Launch& launch : plan.plan().launches) {
      if (launch.tiles.max_workers == 0 || launch.rows_per_group == 0) continue;
      jobs_for(launch, query);
      if (backward_) jobs_for(launch, key);
    }

    Device& device = executor.device();
    const Workspace workspace(device, call, layout.bytes);
    shared_.tickets = workspace.at<device::u32>(0);
    shared_.has_shifts = has_shifts();
    shared_.deltas = workspace.at<float>(layout.deltas);
    shared_.query_sums.tiles = workspace.at<float>(layout.query_sums);
    shared_.query_sums.turns = workspace.at<device::u32>(layout.turns);
    shared_.splits.partials = workspace.at<float>(layout.partials);
    shared_.splits.arrivals = workspace.at<device::u64>(layout.arrivals);
    shared_.fault = status.on(device);
    captures_.describe(shared_.captures, shared_.fault);
    if (page_table) shared_.pages = page_table.pages(key, value);
    if (layout.decodes) {
      launch_decode(kernels, device, sizes(form), layout, workspace);
    } else {
      device.zero(shared_.tickets, layout.counter_bytes, call.stream);
    }
    captures_.zero_gradients(device, call.stream);
    if (backward_ && is_softmax) launch_row_kernels(kernels, workspace.at<float>(layout.deltas));
    launch_passes(kernels, device, layout.is_fused);
  }

 private:
  using Pair = std::array<const Heads*, 2>;

  void take_options(const Args& args) {
    shared_.window = window;
    shared_.query_heads = query.heads();
    shared_.group = query.heads() / std::max(key.heads(), 1);
    shared_.scale = args.scale != nullptr ? checked("scale", args.scale, kFinite)
                                          : 1 / std::sqrt(static_cast<float>(query.width()));
    const bool has_score_mod = args.score_mod != nullptr && *args.score_mod != '\0';
    shared_.to_log2 =
        (shared_.scale > 0 && !has_score_mod ? shared_.scale : 1) * std::numbers::log2e_v<float>;
    shared_.query_sums.max_turn = args.nondeterministic ? 1 : ~0U;
    const float output_scale =
        args.output_scale != nullptr ? checked("output_scale", args.output_scale, kFinite) : 1;
    const double dropped = checked("dropout_p", args.dropout_p, kFraction);
    shared_.weight_scale = dropped < 1 ? static_cast<float>(output_scale / (1 - dropped)) : 0;
    shared_.dropout = {static_cast<device::u32>(std::min(dropped * 0x1p32, 0x1p32 - 1)),
                       random_state_.data<const device::i64>(), args.seed, args.seed_offset};
    if (!random_state_) return;
    random_state_.require_shape({}, 2);
    random_state_.require_contiguous();
  }

  void take_sinks() {
    if (grad_sinks_ && !sinks_) reject("grad_sinks needs sinks");
    if (sinks_ && !is_softmax) reject("only a softmax has sinks");
    for (const Tensor* each : {&sinks_, &grad_sinks_}) {
      if (!*each) continue;
      each->require_shape({}, query.heads());
      each->require_contiguous();
    }
    shared_.sinks = sinks_.data<const float>();
  }

  // A backward call reads these.
  void take_results(const Args& args) {
    out_ = {"out", args.out, {dtype()}};
    statistics_ = {"statistics", args.statistics, {DType::kFloat32}};
    if (!backward_) lse_ = {"lse", args.lse, {DType::kFloat32}, Heads::Holds::kNumbers};
    if (!out_) reject("out must be given");
    if (backward_ && !statistics_) reject("statistics must be given");
    out_.require_like(query, value.width());
    statistics_.require_like(query, 2);
    lse_.require_like(query, 1);
    shared_.lse = lse_.grid();
    shared_.statistics = statistics_.grid();
  }

  void take_gradients(const Args& args) {
    grad_output_ = {"grad_output", args.grad_output, {dtype()}};
    grad_lse_ = {"grad_lse", args.grad_lse, {DType::kFloat32}, Heads::Holds::kNumbers};
    grad_query_ = {"grad_query", args.grad_query, {dtype()}};
    grad_key_ = {"grad_key", args.grad_key, {dtype()}};
    grad_value_ = {"grad_value", args.grad_value, {dtype()}};
    if (!grad_output_) reject("grad_output must be given");
    if (!grad_query_ && !grad_key_ && !grad_value_ && !grad_sinks_ && !captures_.has_gradients())
      reject("a gradient to write must be given");
    grad_output_.require_like(query, value.width());
    grad_lse_.require_like(query, 1);
    grad_query_.require_like(query, query.width());
    grad_key_.require_like(key, key.width());
    grad_value_.require_like(key, value.width());
  }

  void check_memory(Operands& operands) const {
    operands.read(query.values(), key.values(), value.values(), random_state_, sinks_,
                  grad_output_.values(), grad_lse_.values());
    query.tensor().read_structure(operands);
    key.tensor().read_structure(operands);
    page_table.read(operands);
    captures_.read(operands);
    for (const Heads* each : {&out_, &lse_, &statistics_})
      backward_ ? operands.read(each->values()) : operands.write(each->values());
    for (const Heads* each : {&grad_query_, &grad_key_, &grad_value_})
      operands.write(each->values());
    operands.write(grad_sinks_);
    captures_.write_gradients(operands);
  }

  bool is_aligned() const {
    if (!pages_are_rows(key.grid()) || !pages_are_rows(value.grid())) return false;
    return std::ranges::all_of(
        std::array<const Heads*, 8>{&query, &key, &value, &out_, &grad_output_, &grad_query_,
                                    &grad_key_, &grad_value_},
        [&](const Heads* each) { return !*each || is_in_vectors(each->grid(), dtype()); });
  }

  AttentionWorkspace layout_for(const Launcher& kernels, const codegen::AttentionForm& form,
                                const kiln_call& call) const {
    const codegen::Launch* fused = kernels.find(kFused);
    AttentionSizes all = sizes(form);
    const bool may_fuse = fused != nullptr && grad_query_ && (grad_key_ || grad_value_) &&
                          all.keys_per_query() >= fused->tiles.fewest_keys;
    // A fallback plan has wider heads, and so wider sums.
    if (may_fuse) all.form.head_size = kernels.find(kFinish)->tiles.columns;
    const bool has_limit = call.workspace != nullptr || call.workspace_bytes != 0;
    return AttentionWorkspace::within(has_limit ? call.workspace_bytes : kNoLimit, all, may_fuse);
  }

  // For the tuner. A table may name more rows than the pages have.
  std::int64_t typical_key_rows() const {
    return std::min(key_rows(), std::int64_t{key.grid().batch.extent} * key.grid().rows.extent);
  }

  // With the head sizes as they are, and not as the kernels round them.
  ManifestEntry entry_for(codegen::AttentionProblem problem) const {
    problem.form.head_size = query.width();
    problem.form.value_size = value.width();
    const int rows = query.grid().rows.extent;
    const std::int64_t kv_rows = typical_key_rows();
    return {codegen::AnyProblem(
        AttentionCall{.problem = std::move(problem),
                      .heads = query.heads(),
                      .kv_heads = key.heads(),
                      .is_causal = shared_.window.after == 0,
                      .batch = {rows, static_cast<int>(query.tensor().extent(0))},
                      .kv_rows = kv_rows != rows ? kv_rows : 0})};
  }

  // Each segment and margin may end in part of a tile. Refuses too many.
  std::uint32_t jobs_for(const codegen::Launch& launch, const Heads& resident) const {
    return checked_jobs(
        resident.grid().rows.extent / launch.rows_per_group + resident.tensor().extent(0) + 3,
        std::int64_t{resident.heads()} * (&resident == &key ? shared_.splits.count : 1));
  }

  // The deltas' kernel draws no tickets, so the flag has its word.
  device::u32* has_shifts() const { return shared_.tickets + static_cast<int>(kDeltas); }

  void launch_row_kernels(Launcher& kernels, float* deltas) const {
    kernels.launch(kDeltas, queries(),
                   device::DeltaArguments{out_.grid(), grad_output_.grid(), grad_lse_.grid(),
                                          statistics_.grid(), deltas, has_shifts()});
    if (!grad_sinks_) return;
    kernels.launch(kSinks, query.heads(),
                   device::SinkArguments{statistics_.grid(), deltas, shared_.sinks,
                                         grad_sinks_.data<float>(), shared_.to_log2});
  }

  // Its schedule starts the forward pass's tickets.
  void launch_decode(Launcher& kernels, const Device& device, const AttentionSizes& sizes,
                     const AttentionWorkspace& layout, const Workspace& workspace) {
    const codegen::Launch& decode = *kernels.find(kDecode);
    const int pieces = std::min(layout.max_pieces, decode.tiles.max_pieces);
    shared_.decode = {.max_rows = device::kDecodeRows,
                      .max_partials = static_cast<device::u32>(pieces),
                      .first_jobs = workspace.at<device::i32>(layout.first_jobs),
                      .places = workspace.at<device::DecodePlace>(layout.places),
                      .split = workspace.at<device::SplitSegments>(layout.split),
                      .split_numbers = workspace.at<device::u32>(layout.split_numbers),
                      .partials = workspace.at<float>(layout.partials)};
    const Heads none;
    device::AttentionArguments arguments =
        operands_for(device, decode, {&query, &none}, {&key, &value}, {&out_, &none});
    const std::int64_t split_segments =
        std::min<std::int64_t>(segments(), pieces / 2 / key.heads());
    const codegen::Launch& merge = *kernels.find(kMergeDecode);
    arguments.blocks =
        std::min<std::int64_t>(split_segments * query.heads(), merge.tiles.max_workers);
    kernels.launch(kScheduleDecode, 1, arguments);
    kernels.enqueue(decode, sizes.decode_tiles() + pieces, &arguments);
    kernels.enqueue(merge, arguments.blocks, &arguments);
  }

  void launch_passes(Launcher& kernels, const Device& device, bool is_fused) const {
    const auto launch = [&](codegen::AttentionRole role, Pair resident, Pair streamed,
                            Pair results) {
      if (const codegen::Launch* found = kernels.find(role)) {
        device::AttentionArguments arguments =
            operands_for(device, *found, resident, streamed, results);
        arguments.tickets += found->role;
        arguments.max_jobs = jobs_for(*found, *resident[0]);
        arguments.blocks = std::min<std::uint32_t>(arguments.max_jobs, found->tiles.max_workers);
        kernels.enqueue(*found, arguments.blocks, &arguments);
      }
    };
    const Heads none;
    const Pair queries = {&query, &grad_output_};
    const Pair keys = {&key, &value};
    launch(kForward, queries, keys, {&out_, &none});
    if (is_fused) {
      launch(kFused, keys, queries, {&grad_key_, &grad_value_});
      return launch(kFinish, queries, keys, {&grad_query_, &none});
    }
    if (grad_query_ || captures_.has_gradients())
      launch(kQueries, queries, keys, {&grad_query_, &none});
    if (grad_key_ || (grad_value_ && kernels.find(kValues) == nullptr))
      launch(kKeys, keys, queries, {&grad_key_, &grad_value_});
    if (grad_value_) launch(kValues, keys, queries, {&none, &grad_value_});
  }

  device::AttentionArguments operands_for(const Device& device, const codegen::Launch& launch,
                                          Pair resident, Pair streamed, Pair results) const {
    device::AttentionArguments arguments = shared_;
    for (std::size_t i = 0; i < resident.size(); ++i) {
      if (*resident[i])
        arguments.resident[i] =
            operand_for(device, resident[i]->grid(), /*is_packed=*/true, launch.tiles.a_box_rows);
      const device::MatrixGrid& grid = streamed[i]->grid();
      const int box_rows = launch.tiles.b_box_rows;
      arguments.streamed[i] = operand_for(device, box_rows != 0 ? rows_of_pages(grid) : grid,
                                          /*is_packed=*/true, box_rows);
      arguments.streamed[i].grid.batch = grid.batch;
      arguments.results[i] = results[i]->grid();
    }
    arguments.resident_segments = resident[0]->tensor().segments();
    arguments.streamed_segments = segments_of(*streamed[0]);
    if (resident[0] == &key) std::swap(arguments.window.before, arguments.window.after);
    return arguments;
  }

  bool backward_;
  Captures captures_;
  Tensor random_state_;
  Tensor sinks_;
  Tensor grad_sinks_;
  Heads out_;
  Heads lse_;
  Heads statistics_;
  Heads grad_output_;
  Heads grad_lse_;
  Heads grad_query_;
  Heads grad_key_;
  Heads grad_value_;
  device::AttentionArguments shared_ = {};  // What every pass has.
};

}  // namespace

void jagged_attention(Runtime& runtime, const Args& args, const kiln_call& call, bool backward) {
  Attention(args, backward).run(runtime, call);
}

WorkspaceBytes jagged_attention_workspace_bytes(const Runtime* /*runtime*/, const Args& args,
                                                bool backward) {
  const AttentionInputs inputs(args);
  const AttentionSizes sizes = inputs.sizes(inputs.form(/*aligned=*/false, backward));
  return {AttentionWorkspace::within(0, sizes, /*may_fuse=*/false).bytes,
          inputs.preferred_workspace(backward).bytes};
}

}  // namespace kiln::runtime
