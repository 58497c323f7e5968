// Merges the partial results of the segments that the decode pass cut into pieces, in a fixed
// order:
//
//   m = max(m_i),  l = sum(l_i * exp(m_i - m)),  O = sum(O_i * exp(m_i - m))
//
// Persistent blocks take the heads in turn, by warps or whole (see kFewPieces). Their warps share
// out the pieces, and their lanes the columns.
#pragma once

#include "templates/ops/jagged_attention/decode_job.cuh"
#include "templates/ops/jagged_attention/query_total.cuh"

namespace kiln::device {

template <class Spec>
class MergeDecode {
 public:
  using Arguments = AttentionArguments;

  // The schedule is complete before this can start.
  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_launch_dependents();
    const DecodeSchedule& schedule = arguments.decode;
    const SplitSegments split = *schedule.split;
    const u32 heads = arguments.query_heads;
    const u32 last = arguments.resident_segments.count - 1;
#pragma unroll 1
    for (u32 job = block_index(); job < split.many * heads; job += arguments.blocks)
      MergeDecode(arguments, schedule.split_numbers[last - job / heads]).merge_head(job % heads);
#pragma unroll 1
    for (u32 job = warp_index() * arguments.blocks + block_index(); job < split.few * heads;
         job += kWarps * arguments.blocks)
      MergeDecode(arguments, schedule.split_numbers[job / heads]).merge_head(job % heads);
    if (block_index() == 0) pdl_wait();  // This must not end before the decode pass does.
  }

 private:
  static constexpr int kWarps = Spec::kThreads / kWarpSize;
  static constexpr int kColumns = ceil_div(Spec::kValueSize, 4 * kWarpSize) * 4;  // Of a lane.
  static constexpr int kInFlight = 32 / kColumns;

  struct State {
    float reference = -kLargestFloat;
    float sum = 0;
    Floats<kColumns> out = {};

    KILN_DEVICE void add(const State& other, float unit) {
      const float top = fmax(reference, other.reference);
      const float ours = fast_exp2((reference - top) * unit);
      const float theirs = fast_exp2((other.reference - top) * unit);
      reference = top;
      sum = multiply_add(other.sum, theirs, sum * ours);
      out = out.generate([&](int i) { return multiply_add(other.out[i], theirs, out[i] * ours); });
    }
  };

  KILN_DEVICE MergeDecode(const Arguments& arguments, int number)
      : arguments_(arguments),
        segment_(arguments, number),
        place_(arguments.decode.places[number]),
        warps_(place_.pieces > kFewPieces ? kWarps : 1),
        warp_(warp_index() % warps_) {}

  KILN_DEVICE void merge_head(int head) const {
    pdl_wait();
#pragma unroll 1
    for (int position = 0; position < segment_.job.resident.span; ++position)
      merge({position, head});
  }

  KILN_DEVICE State load(Query query, u32 piece) const {
    const int key_head = query.head / arguments_.group;
    const u32 row = (query.position - key_head) * arguments_.group + query.head;
    const auto& partial = DecodePartial<Spec>::of(
        arguments_, place_, piece * segment_.tiles + row / kFragmentRows, key_head);
    const FloatPair state = partial.states[row % kFragmentRows];
    const auto* vectors = reinterpret_cast<const Pack<float, 4>*>(
        &partial
             .out[row % kFragmentRows][min(lane_index() * kColumns, Spec::kValueSize - kColumns)]);
    return {state.low, state.high,
            Floats<kColumns>::generate([&](int i) { return vectors[i / 4].unpack()[i % 4]; })};
  }

  KILN_DEVICE void merge(Query query) const {
    const float unit = to_log2<Spec>(arguments_);
    State total;
#pragma unroll 1
    for (u32 first = warp_ * kInFlight; first < place_.pieces; first += warps_ * kInFlight) {
      State batch[kInFlight];
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) batch[i] = load(query, min(first + i, place_.pieces - 1));
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i)
        total.add(first + i < place_.pieces ? batch[i] : State{}, unit);
    }
    if (warps_ > 1) {
      State* const others = static_shared<State, Spec::kThreads - kWarpSize>();
      if (warp_ > 0) others[thread_index() - kWarpSize] = total;
      sync_block();  // Every warp has written its state.
#pragma unroll 1
      for (int i = lane_index(); warp_ == 0 && i < Spec::kThreads - kWarpSize; i += kWarpSize)
        total.add(others[i], unit);
      sync_block();  // They may be overwritten.
    }
    if (warp_ == 0) write(query, total);
  }

  KILN_DEVICE void write(Query query, const State& state) const {
    using T = typename Spec::Element;
    const Rows& rows = segment_.job.resident;
    const MatrixGrid& grid = arguments_.results[0];
    const QueryTotal<Spec> total(arguments_, query, state.reference, state.sum);
    if (lane_index() == 0) total.write_statistics(rows);
#pragma unroll
    for (int i = 0, column = lane_index() * kColumns; i < kColumns; ++i, ++column) {
      if (column >= grid.columns.extent) break;
      Pack<T, 1>::round({query.position < rows.length ? state.out[i] * total.factor() : 0})
          .store(address_in<T>(grid, {column, rows.start + query.position, 0, query.head}));
    }
  }

  const Arguments& arguments_;
  DecodeSegment<Spec> segment_;
  DecodePlace place_;
  int warps_;  // That share the head,
  int warp_;   // and which of them this is.
};

}  // namespace kiln::device
