// A fused expression over jagged tensors [rows, columns...]: a pointwise map, a segmented
// reduction, or both in turn, as in softmax and layer norm. Spec holds the generated code, in three
// stages:
//
//   Reduce    state = reduce(f(x)), over a row, a segment or the batch
//   Results   y = g(state), for the outputs with one element per result
//   Elements  y = h(x, state), for the outputs with every element
//
// A thread group, from one lane to a block, takes a chunk of rows through all three, so the last
// finds its inputs in cache. Its lanes are spread over columns and rows, and merge their states by
// shuffles. Only a reduction over several chunks goes through global memory, in the phases of
// arguments.h.
//
// A stage's start() computes the loop invariants, and returns the loop body as a function.
#pragma once

#include "templates/expression/reducers.cuh"
#include "templates/ops/jagged_evaluate/chunks.cuh"
#include "templates/ops/jagged_evaluate/dynamic_thread_group.cuh"
#include "templates/ops/jagged_evaluate/eval_context.cuh"
#include "templates/ops/jagged_evaluate/offset_guard.cuh"
#include "templates/ops/jagged_evaluate/rounds.cuh"

namespace kiln::device {

// Only the device knows how many elements a whole batch has, and whether any segment is bad.
using BatchCount = Fold<-1, Sum<i64>>;
using BadChunks = Fold<-2, Sum<i64>>;

template <class Spec>
class Evaluate {
 public:
  using Arguments = EvaluateArguments<Spec::kOperands>;

  KILN_DEVICE static void run(const Arguments& arguments) {
    if constexpr (kIsGuarded) pdl_launch_dependents();
    const Schedule& schedule = arguments.walk.schedule;
    if (kIsGuarded && schedule.phase == Phase::kGuard) {
      OffsetGuard<Spec>(arguments.walk, arguments.operands).run();
    } else if constexpr (Spec::kScope == Scope::kBatch) {
      Evaluate(arguments, thread_group_index<Spec::kThreads>(schedule)).reduce_batch();
    } else if constexpr (Spec::kScope == Scope::kRow) {
      Evaluate(arguments, thread_group_index<Spec::kThreads>(schedule)).process_chunk();
    } else {
      for_each_job<Spec::kThreads>(
          schedule, [&](u32 job) { return Evaluate(arguments, job).may_write(); },
          [&](u32 job) { Evaluate(arguments, job).process_chunk(); });
    }
    // Under PDL, this phase could otherwise end before the previous one if no chunk had to wait.
    if (kIsGuarded && block_index() == 0) pdl_wait();
  }

 private:
  static constexpr bool kHasPhases = Spec::kScope >= Scope::kSegment;
  // With Scope::kRow each row is a job, so bad offsets cannot leave one unwritten.
  static constexpr bool kIsGuarded = Spec::kScope != Scope::kRow;
  using State = typename Spec::State;
  using States = Values<State, Spec::kFoldsVector ? 1 : Spec::kVector>;
  static_assert(sizeof(State) <= Spec::kStateBytes);

  KILN_DEVICE Evaluate(const Arguments& arguments, u32 job)
      : walk_(arguments.walk),
        operands_(arguments.operands),
        group_(walk_, job),
        chunks_(walk_, operands_) {}

  // Whether the job has anything to write. Asking also prefetches its offsets.
  KILN_DEVICE bool may_write() const {
    return !chunks_.is_empty(group_.slot()) || Spec::Results::kIsUsed;
  }

  KILN_DEVICE void process_chunk() const {
    const Chunk chunk = chunks_.at(group_.slot());
    const Phase phase = kHasPhases && chunk.is_part ? walk_.schedule.phase : Phase::kFinish;
    States states;
    if (phase == Phase::kFinish) blank_elements(chunk);
    if constexpr (Spec::kScope == Scope::kElement) {
      write_elements(chunk, states);
    } else {
      if (phase == Phase::kFinish && !chunk.is_part && chunk.opens && !chunk.counts)
        blank_results(chunk);
      const bool counts = chunk.counts && (phase != Phase::kMerge || chunk.opens);
      const bool has_work =
          counts && (chunk.steps > 0 || phase != Phase::kFinish || Spec::Results::kIsUsed);
      if (ballot(has_work) == 0) return;
      reduce(phase, chunk, has_work && group_.has_column(), states);
      if (phase == Phase::kFinish) write_elements(chunk, states);
    }
  }

  // The merge shuffles, so every thread of a warp must call this, whether or not it `works`.
  KILN_DEVICE void reduce(Phase phase, const Chunk& chunk, bool works, States& states) const {
    const bool is_part = kHasPhases && chunk.is_part;
    const bool waits = is_part && phase != Phase::kPartial;
    const bool was_merged = is_part && phase == Phase::kFinish;
    if (!waits) {
      add_elements(chunk, states);
    } else if (works) {
      pdl_wait();  // The previous phase writes the partial results.
      if (!was_merged)
        add_partials(chunks_.first_tile(chunk.segment), chunks_.count_tiles(chunk.segment), states);
    }
    if (ballot(waits ? !was_merged : chunk.steps > 0) != 0) merge(states);
    if (!works) return;
    if (was_merged) {
      states = partial(chunks_.first_tile(chunk.segment));
    } else if (group_.leads()) {
      if (is_part) partial(waits ? chunks_.first_tile(chunk.segment) : group_.slot()) = states;
      if (phase != Phase::kPartial) write_results(chunk, states);
    }
  }

  // kPartial leaves one partial result per worker, kMerge merges them into the first, and kFinish
  // writes the elements from it.
  KILN_DEVICE void reduce_batch() const {
    const Schedule& schedule = walk_.schedule;
    pdl_wait();  // The previous phase writes the partial results.
    if (schedule.phase == Phase::kFinish) {
      if (!group_.has_column()) return;
      States states = partial(0);
      Chunk chunk = chunks_.at(group_.slot());
      blank_elements(chunk);
      if (!is_spoiled(states)) return write_elements(chunk, states);
      chunk.segment.bad = true;
      chunk.extent = chunk.steps;
      chunk.steps = 0;
      return blank_elements(chunk);
    }
    States states;
    const bool merges = schedule.phase == Phase::kMerge;
    const bool works = group_.slot() < schedule.workers && group_.has_column();
    if (works) merges ? add_partials(0, schedule.workers, states) : add_share_of_chunks(states);
    merge(states);
    if (!works || !group_.leads()) return;
    partial(group_.slot()) = states;
    if (!merges) return;
    const Chunk whole = {.segment = {.bad = is_spoiled(states)}};
    whole.segment.bad ? blank_results(whole) : write_results(whole, states);
  }

  KILN_DEVICE void add_share_of_chunks(States& states) const {
    const Schedule& schedule = walk_.schedule;
#pragma unroll 1
    for (u32 slot = group_.slot(); slot < schedule.short_slots + schedule.tiles;
         slot += schedule.workers) {
      const Chunk chunk = chunks_.at(slot);
      add_elements(chunk, states);
      if (!group_.leads()) continue;
      add_to<BatchCount, States::kCount>(states,
                                         uniform(chunk.steps * walk_.columns.folded_elements));
      add_to<BadChunks, States::kCount>(states, uniform<i64>(chunk.segment.bad));
    }
  }

  KILN_DEVICE static bool is_spoiled(const States& states) {
    return static_cast<const BadChunks&>(states[0]).value != 0;
  }

  KILN_DEVICE States& partial(i64 index) const {
    return static_cast<States*>(walk_.partials)[index * walk_.columns.kept + group_.kept()];
  }

  KILN_DEVICE void add_partials(i64 first, i64 count, States& states) const {
#pragma unroll 1
    for (i64 nth = group_.step_lane(); nth < count; nth += group_.step_lanes()) {
      const States other = partial(first + nth);
#pragma unroll
      for (int i = 0; i < States::kCount; ++i) states[i].merge(other[i]);
    }
  }

  KILN_DEVICE void merge(States& states) const {
    if constexpr (!State::kEmpty) group_.merge(states);
  }

  // Runs a stage on each of this thread's vectors in the chunk, with kUnroll loads in flight. A
  // second pass goes backwards, to start with the rows most likely to be in cache.
  template <class Stage, bool kSecondPass>
  KILN_DEVICE void walk(const Chunk& chunk, States& states) const {
    using All = typename Stage::Operands;
    if (group_.step_lane() >= chunk.steps) return;
    group_.for_each_column([&](u32 column) {
      constexpr int kUnroll = Spec::kUnroll;
      const int lanes = group_.step_lanes();
      const int stride = kUnroll * lanes;
      int first = group_.step_lane() + (kSecondPass ? (chunk.steps - 1) & -stride : 0);
      const ChunkCoord<Spec> coord(walk_, operands_, chunk, column);
      All cursors(coord, {first, lanes});
      const auto run = Stage::start(EvalContext<Spec, All>(coord, cursors, {}, 0, 0), states);
#pragma unroll 1
      do {
        // Zeroed, or the inputs that an iteration skips would stay live in registers throughout the
        // kernel.
        typename All::Inputs inputs[kUnroll] = {};
#pragma unroll
        for (int i = 0; i < kUnroll; ++i) {
          const int step = first + i * lanes;
          if (step < chunk.steps)
            inputs[i] = cursors.template fetch_all < kSecondPass && Spec::kStreams > (i, step);
        }
        if constexpr (Spec::kPrefetches && !kSecondPass) {
#pragma unroll
          for (int i = kUnroll; i < 2 * kUnroll; ++i) {
            if (first + i * lanes < chunk.steps) cursors.prefetch_all(i);
          }
        }
        // A gather's checks are branches, so its loads would otherwise wait for one another.
#pragma unroll
        for (int i = 1; All::kGathers && i < kUnroll; ++i) {
          const int step = first + i * lanes;
          States unused = states;
          if (step < chunk.steps)
            run(EvalContext<Spec, All>(coord, cursors, inputs[i], i, step).rehearsal(), unused);
        }
#pragma unroll
        for (int i = 0; i < kUnroll; ++i) {
          const int step = first + i * lanes;
          if (step >= chunk.steps) break;
          run(EvalContext<Spec, All>(coord, cursors, inputs[i], i, step), states);
        }
        first += kSecondPass ? -stride : stride;
        cursors.advance_all(kSecondPass ? -kUnroll : kUnroll);
      } while (kSecondPass ? first >= 0 : first < chunk.steps);
    });
  }

  KILN_DEVICE void add_elements(const Chunk& chunk, States& states) const {
    if constexpr (Spec::Reduce::kIsUsed) walk<typename Spec::Reduce, false>(chunk, states);
  }

  KILN_DEVICE void write_elements(const Chunk& chunk, States& states) const {
    if constexpr (Spec::Elements::kIsUsed)
      walk<typename Spec::Elements, Spec::Reduce::kIsUsed>(chunk, states);
  }

  KILN_DEVICE void write_results(const Chunk& chunk, States& states) const {
    using Stage = typename Spec::Results;
    using All = typename Stage::Operands;
    if constexpr (Stage::kIsUsed) {
      const ChunkCoord<Spec> coord(walk_, operands_, chunk, group_.column());
      const All cursors(coord, {});
      const typename All::Inputs none{};
      const EvalContext<Spec, All> context(coord, cursors, none, 0, 0);
      Stage::start(context, states)(context, states);
    }
  }

  // Outputs are 0 in a hole, and NaN in a bad segment.
  template <class... Outputs>
  KILN_DEVICE void blank(List<Outputs...> /*outputs*/, const Chunk& chunk, u32 column, int first,
                         int end) const {
    if constexpr (sizeof...(Outputs) > 0) {
      const ChunkCoord<Spec> coord(walk_, operands_, chunk, column);
      Cursors<Outputs...> cursors(coord, {first, group_.step_lanes()});
#pragma unroll 1
      for (int step = first; step < end; step += group_.step_lanes()) {
        (Outputs::Vector::blank(chunk.segment.bad)
             .store(static_cast<const Cursor<Outputs>&>(cursors).address(0)),
         ...);
        cursors.advance_all(1);
      }
    }
  }

  KILN_DEVICE void blank_elements(const Chunk& chunk) const {
    if (chunk.steps == chunk.extent || (walk_.keeps_holes && !chunk.segment.bad)) return;
    group_.for_each_column([&](u32 column) {
      blank(typename Spec::Elements::Outputs{}, chunk, column, chunk.steps + group_.step_lane(),
            chunk.extent);
    });
  }

  KILN_DEVICE void blank_results(const Chunk& chunk) const {
    const bool is_hole = Spec::kScope == Scope::kRow && !walk_.keeps_holes;
    if (group_.leads() && (chunk.segment.bad || is_hole))
      blank(typename Spec::Results::Outputs{}, chunk, group_.column(), 0, 1);
  }

  const Walk& walk_;
  const Operand* operands_;
  DynamicThreadGroup<Spec> group_;
  Chunks<Spec> chunks_;
};

}  // namespace kiln::device
