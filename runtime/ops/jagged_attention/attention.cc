#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "runtime/core/call.h"
#include "runtime/core/scalar.h"
#include "runtime/core/text_problem.h"
#include "runtime/ops/jagged_attention/attention_call.h"
#include "runtime/ops/jagged_attention/captures.h"
#include "runtime/ops/jagged_attention/entry.h"
#include "runtime/ops/jagged_attention/heads.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using codegen::Activation;
using enum codegen::AttentionRole;
using Args = kiln_jagged_attention_args;

// A word for each role. The deltas follow.
constexpr std::size_t kTicketBytes = 32;

constexpr FloatRange kFinite = {-kLargestFloat, kLargestFloat, "finite"};

// The three that every call has.
struct Inputs {
  explicit Inputs(const Args& args) : query("query", args.query, kFloats) {
    if (!query || args.key.values == nullptr || args.value.values == nullptr)
      reject("query, key and value must be given");
    key = {"key", args.key, {dtype()}};
    value = {"value", args.value, {dtype()}};
    for (const Heads* each : {&query, &value}) {
      if (each->width() < 1 || each->width() > codegen::kMaxHeadSize)
        each->tensor().reject_shape("have a last extent from 1 to 256");
    }
    key.require_axes_of(query);
    key.require_like(key, query.width());
    value.require_like(key, value.width());
    if (key.tensor().extent(0) != query.tensor().extent(0))
      key.tensor().reject_shape(
          fmt::format("have the query's {} segments", query.tensor().extent(0)));
    if (query.heads() < key.heads() ||
        (key.heads() > 0 ? query.heads() % key.heads() : query.heads()) != 0)
      key.tensor().reject_shape(
          fmt::format("have a number of heads that divides the query's {}", query.heads()));
    const int choice = value_of(args.activation);
    if (choice != KILN_ACTIVATION_SOFTMAX && choice != KILN_ACTIVATION_SILU)
      reject("activation is {}, but must be a kiln_activation", choice);
    is_softmax = choice == KILN_ACTIVATION_SOFTMAX;
  }

  DType dtype() const { return query.values().dtype(); }
  std::int64_t queries() const { return std::int64_t{query.grid().rows.extent} * query.heads(); }

  std::size_t workspace_bytes(bool backward) const {
    return kTicketBytes + (backward && is_softmax ? queries() * sizeof(float) : 0);
  }

  Heads query;
  Heads key;
  Heads value;
  bool is_softmax = true;
};

int checked_window(const char* name, const std::int64_t* keys) {
  if (keys == nullptr) return device::kMaxPackedRows;
  if (*keys < 0) reject("{} is {}, but must be at least 0", name, *keys);
  return static_cast<int>(std::min<std::int64_t>(*keys, device::kMaxPackedRows));
}

// One call, from its checks to its launches.
class Attention : Inputs {
 public:
  Attention(const Args& args, bool backward)
      : Inputs(args),
        backward_(backward),
        has_dropout_(args.dropout_p != nullptr),
        captures_(args, backward),
        random_state_("random_state", args.random_state, {DType::kInt64}) {
    take_options(args);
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
    Workspace::check(call, workspace_bytes(backward_), operands);
    const codegen::AttentionForm form = this->form();
    const auto problem = [&] { return captures_.problem(form); };
    Executor& executor = executor_for(runtime, operands.device(), call.stream, problem);
    const auto describe = [&] { return entry_for(problem()); };
    const PublicCall scope(describe);
    const LoadedPlan& plan = executor.plan_for<codegen::AttentionProblem>(
        captures_.key(form), problem,
        {queries() + std::int64_t{key.grid().rows.extent} * key.heads(),
         query.width() << 16 | value.width()});
    for (const codegen::Launch& launch : plan.plan().launches) {
      for (const Heads* resident : {&query, &key}) jobs_for(launch, *resident);
    }

    Device& device = executor.device();
    const Workspace workspace(device, call, workspace_bytes(backward_));
    shared_.tickets = workspace.at<device::u32>(0);
    shared_.deltas = workspace.at<float>(kTicketBytes);
    shared_.fault = status.on(device);
    captures_.describe(shared_.captures, shared_.fault);
    device.zero(shared_.tickets, kTicketBytes, call.stream);
    captures_.zero_gradients(device, call.stream);
    Launcher kernels(plan, call.stream);
    if (backward_) {
      kernels.launch_if_planned(
          kDeltas, queries(),
          device::DeltaArguments{out_.grid(), grad_output_.grid(), grad_lse_.grid(),
                                 workspace.at<float>(kTicketBytes)});
    }
    launch_passes(kernels, device);
  }

 private:
  using Pair = std::array<const Heads*, 2>;

  void take_options(const Args& args) {
    shared_.window = {checked_window("window_left", args.window_left),
                      checked_window("window_right", args.window_right), args.align_bottom_right};
    if (args.is_causal) shared_.window.after = 0;
    shared_.query_heads = query.heads();
    shared_.group = query.heads() / std::max(key.heads(), 1);
    shared_.scale = args.scale != nullptr ? checked("scale", args.scale, kFinite)
                                          : 1 / std::sqrt(static_cast<float>(query.width()));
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
    if (!grad_query_ && !grad_key_ && !grad_value_ && !captures_.has_gradients())
      reject("a gradient to write must be given");
    grad_output_.require_like(query, value.width());
    grad_lse_.require_like(query, 1);
    grad_query_.require_like(query, query.width());
    grad_key_.require_like(key, key.width());
    grad_value_.require_like(key, value.width());
  }

  void check_memory(Operands& operands) const {
    operands.read(query.values(), key.values(), value.values(), random_state_,
                  grad_output_.values(), grad_lse_.values());
    query.tensor().read_structure(operands);
    key.tensor().read_structure(operands);
    captures_.read(operands);
    for (const Heads* each : {&out_, &lse_, &statistics_})
      backward_ ? operands.read(each->values()) : operands.write(each->values());
    for (const Heads* each : {&grad_query_, &grad_key_, &grad_value_})
      operands.write(each->values());
    captures_.write_gradients(operands);
  }

  codegen::AttentionForm form() const {
    const bool aligned = std::ranges::all_of(
        std::array<const Heads*, 8>{&query, &key, &value, &out_, &grad_output_, &grad_query_,
                                    &grad_key_, &grad_value_},
        [&](const Heads* each) { return !*each || is_in_vectors(each->grid(), dtype()); });
    return codegen::AttentionForm{
        dtype(),
        query.width(),
        value.width(),
        aligned,
        is_softmax ? Activation::kSoftmax : Activation::kSilu,
        {has_dropout_},
        backward_,
        codegen::AttentionForm::is_decode(query.grid().rows.extent, query.tensor().extent(0))}
        .canonical();
  }

  // With the head sizes as they are, and not as the kernels round them.
  ManifestEntry entry_for(codegen::AttentionProblem problem) const {
    problem.form.head_size = query.width();
    problem.form.value_size = value.width();
    const int rows = query.grid().rows.extent;
    const int kv_rows = key.grid().rows.extent;
    return {codegen::AnyProblem(
        AttentionCall{.problem = std::move(problem),
                      .heads = query.heads(),
                      .kv_heads = key.heads(),
                      .is_causal = shared_.window.after == 0,
                      .batch = {rows, static_cast<int>(query.tensor().extent(0))},
                      .kv_rows = kv_rows != rows ? kv_rows : 0})};
  }

  // Each segment and margin may end in part of a tile. Refuses too many.
  static std::uint32_t jobs_for(const codegen::Launch& launch, const Heads& resident) {
    return checked_jobs(
        resident.grid().rows.extent / launch.rows_per_group + resident.tensor().extent(0) + 3,
        resident.heads());
  }

  void launch_passes(Launcher& kernels, const Device& device) const {
    const auto launch = [&](codegen::AttentionRole role, Pair resident, Pair streamed,
                            Pair results) {
      if (const codegen::Launch* found = kernels.find(role)) {
        const device::AttentionArguments arguments =
            arguments_for(device, *found, resident, streamed, results);
        kernels.enqueue(*found,
                        std::min<std::int64_t>(arguments.max_jobs, found->tiles.max_workers),
                        &arguments);
      }
    };
    const Heads none;
    const Pair queries = {&query, &grad_output_};
    const Pair keys = {&key, &value};
    launch(kForward, queries, keys, {&out_, &none});
    if (grad_query_ || captures_.has_gradients())
      launch(kQueries, queries, keys, {&grad_query_, &none});
    if (grad_key_ || (grad_value_ && kernels.find(kValues) == nullptr))
      launch(kKeys, keys, queries, {&grad_key_, &grad_value_});
    if (grad_value_) launch(kValues, keys, queries, {&none, &grad_value_});
  }

  device::AttentionArguments arguments_for(const Device& device, const codegen::Launch& launch,
                                           Pair resident, Pair streamed, Pair results) const {
    device::AttentionArguments arguments = shared_;
    for (std::size_t i = 0; i < resident.size(); ++i) {
      if (*resident[i])
        arguments.resident[i] =
            operand_for(device, resident[i]->grid(), /*is_packed=*/true, launch.tiles.a_box_rows);
      arguments.streamed[i] =
          operand_for(device, streamed[i]->grid(), /*is_packed=*/true, launch.tiles.b_box_rows);
      arguments.results[i] = results[i]->grid();
    }
    arguments.resident_segments = resident[0]->tensor().segments();
    arguments.streamed_segments = streamed[0]->tensor().segments();
    if (resident[0] == &key) std::swap(arguments.window.before, arguments.window.after);
    arguments.tickets += launch.role;
    arguments.max_jobs = jobs_for(launch, *resident[0]);
    return arguments;
  }

  bool backward_;
  bool has_dropout_;
  Captures captures_;
  Tensor random_state_;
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

// It needs the query, the key and the value alone.
WorkspaceBytes jagged_attention_workspace_bytes(const Runtime* /*runtime*/, const Args& args,
                                                bool backward) {
  return WorkspaceBytes::exactly(Inputs(args).workspace_bytes(backward));
}

}  // namespace kiln::runtime
