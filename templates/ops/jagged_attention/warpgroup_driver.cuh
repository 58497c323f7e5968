// The attention main loop for Hopper, in the style of FlashAttention-3: a persistent kernel with
// warp specialisation, TMA and wgmma.
//
//   Producer   One warp draws jobs and chooses their steps. By TMA it loads kTileRows resident rows
//              into a ring of kJobStages, and tiles of kStepRows streamed rows into a ring of
//              kStages. A *note* in shared memory says which job or step each stage holds.
//   Consumers  Two or three warpgroups run the pass, on 64 resident rows each.
//
// There is no ping-pong barrier. The consumers do not wait for one another, so the tensor cores run
// one's GEMMs while another computes its softmax.
#pragma once

#include "templates/gemm/warpgroup_pipeline.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

// The full and empty mbarriers of a buffer that one warp fills and kReaders warps read. Every lane
// arrives: compute-sanitizer does not see one lane's arrival as ordering another's accesses.
template <int kReaders>
struct SlotBarriers {
  Barrier full;
  Barrier empty;

  KILN_DEVICE void init() {
    barrier_init(&full, kWarpSize);
    barrier_init(&empty, kReaders * kWarpSize);
  }

  // Whole warps call the methods below.
  KILN_DEVICE void await_room(u32 parity) { barrier_wait(&empty, parity ^ 1); }
  KILN_DEVICE void await_contents(u32 parity) { barrier_wait(&full, parity); }

  // Call it after the warp's ordinary writes, and after starting TMA loads of `bytes` in all.
  KILN_DEVICE void publish(int bytes) { barrier_arrive_expecting(&full, bytes / kWarpSize); }
  KILN_DEVICE void release() { barrier_arrive(&empty); }
};

template <class Spec, class Pass>
class WarpgroupDriver {
 public:
  KILN_DEVICE static void run(const AttentionArguments& arguments) {
    if (thread_index() == 0) shared().init();
    sync_block();  // The barriers are ready.
    specialise_warpgroups<kGroups, Spec::kProducerRegisters>(
        [&] { produce(arguments); }, [&](int group) { consume(arguments, group); });
  }

 private:
  static constexpr int kGroups = Spec::kTileRows / kSlabRows;
  template <int kNumber>
  static constexpr int kWidth = kNumber == 0 ? Spec::kHeadSize : Spec::kValueSize;
  using T = typename Spec::Element;
  using Scores = Fragment<Spec::kStepRows>;
  using Slot = SlotBarriers<kGroups * kGroupWarps>;

  struct JobNote {
    Job job;
    bool exists;
    bool has_steps;
  };

  struct StepNote {
    Step step;
    bool is_last;
  };

  // A step's note shares the barriers of its first operand, and its row stats those of the second.
  struct Shared {
    ResidentTiles<Spec> resident[Spec::kJobStages];
    StreamedTiles<Spec> streamed[Spec::kStages];
    WarpBuffer buffers[kGroups * kGroupWarps];
    StepRowStats<Spec> row_stats[Spec::kStages];
    JobNote jobs[Spec::kJobStages];
    StepNote steps[Spec::kStages];
    Slot resident_slots[Spec::kJobStages];
    Slot streamed_slots[Spec::kStages][2];

    KILN_DEVICE void init() {
      for (Slot& slot : resident_slots) slot.init();
      for (Slot(&pair)[2] : streamed_slots) pair[0].init(), pair[1].init();
    }
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }

  // For a condition that all lanes share. The ballot tells the compiler that the branch is
  // warp-uniform.
  KILN_DEVICE static bool warp_uniform(bool condition) { return ballot(condition) != 0; }

  KILN_DEVICE static void produce(const AttentionArguments& arguments) {
    const auto draw = [&] { return lane_index() == 0 ? count_relaxed(arguments.tickets) : 0; };
    JobFinder<Spec> finder;
    Ring<Spec::kJobStages> jobs;
    Ring<Spec::kStages> ring;
    u32 ticket = draw();
#pragma unroll 1
    for (Job job;; jobs.next()) {
      if (!finder.find(arguments, shuffle(ticket, 0), job)) return send_job(arguments, {}, jobs);
      StepIterator<Spec> steps(arguments, job);
      Step step = steps.next();
      send_job(arguments, {job, true, step.exists()}, jobs);
      if (!step.exists()) ticket = draw();
#pragma unroll 1
      for (; step.exists(); ring.next()) {
        const Step next = steps.next();
        if (!next.exists()) ticket = draw();  // Early, so the wait for room hides its latency.
        send_step(arguments, job, {step, !next.exists()}, ring);
        step = next;
      }
    }
  }

  KILN_DEVICE static void send_job(const AttentionArguments& arguments, const JobNote& note,
                                   Ring<Spec::kJobStages> ring) {
    Slot& slot = shared().resident_slots[ring.stage];
    ResidentTiles<Spec>& tiles = shared().resident[ring.stage];
    slot.await_room(ring.parity);
    if (lane_index() == 0) shared().jobs[ring.stage] = note;
    if (lane_index() == 0 && note.has_steps) {
      const TileView view = resident_view(note.job, note.job.position, note.job.resident.length);
      tma_load_tile</*kPacked=*/true>(tiles.first, arguments.resident[0], view, &slot.full);
      if constexpr (Spec::kResidentOperands == 2)
        tma_load_tile</*kPacked=*/true>(tiles.second, arguments.resident[1], view, &slot.full);
    }
    slot.publish(note.has_steps ? sizeof tiles : 0);
  }

  KILN_DEVICE static void send_step(const AttentionArguments& arguments, const Job& job,
                                    const StepNote& note, Ring<Spec::kStages> ring) {
    constexpr int kRowStatsPerLane = Spec::kKeysResident ? Spec::kStepRows / kWarpSize : 0;
    const TileView view = streamed_view<Spec>(arguments, job, note.step);
    RowStats row_stats[kRowStatsPerLane + 1];  // Loaded before the waits, which hide the latency.
#pragma unroll
    for (int i = 0; i < kRowStatsPerLane; ++i) {
      row_stats[i] = RowStats::of<Spec>(arguments, view.corner.row + i * kWarpSize + lane_index(),
                                        view.end_row, note.step.query_head);
    }
    const auto send = [&](int number, auto& tile, auto write_beside) {
      Slot& slot = shared().streamed_slots[ring.stage][number];
      slot.await_room(ring.parity);
      if (lane_index() == 0)
        tma_load_tile</*kPacked=*/true>(tile, arguments.streamed[number], view, &slot.full);
      write_beside();
      slot.publish(sizeof tile);
    };
    send(0, shared().streamed[ring.stage].first, [&] {
      if (lane_index() == 0) shared().steps[ring.stage] = note;
    });
    send(1, shared().streamed[ring.stage].second, [&] {
#pragma unroll
      for (int i = 0; i < kRowStatsPerLane; ++i)
        shared().row_stats[ring.stage].set(i * kWarpSize + lane_index(), row_stats[i]);
    });
  }

  // The interface of tiles.cuh, and a consumer's position in the two rings.
  class Operands {
   public:
    KILN_DEVICE explicit Operands(int group)
        : resident_(shared().resident[0].first.lines[group * kSlabRows], 0),
          streamed_(shared().streamed[0].first.lines, Spec::kStepRows * kLineBytes) {}

    KILN_DEVICE JobNote await_job() {
      shared().resident_slots[jobs_.stage].await_contents(jobs_.parity);
      return shared().jobs[jobs_.stage];
    }

    KILN_DEVICE Step await_step() {
      shared().streamed_slots[ring_.stage][0].await_contents(ring_.parity);
      const StepNote note = shared().steps[ring_.stage];
      is_last_ = warp_uniform(note.is_last);
      return note.step;
    }

    KILN_DEVICE void release_job() {
      shared().resident_slots[jobs_.stage].release();
      jobs_.next();
    }

    // It must still wait for the second operand, or it could release it twice in one barrier phase.
    KILN_DEVICE void skip_step() {
      if (is_last_) release_job();
      release<0>();
      await_second();
      release<1>();
    }

    // Returns whether the job has more steps.
    KILN_DEVICE bool leave_step() {
      ring_.next();
      return !is_last_;
    }

    template <int kNumber>
    KILN_DEVICE void start_scores(Scores& scores) const {
      using Resident = HeadTile<Spec, Spec::kTileRows, kWidth<kNumber>>;
      using Streamed = HeadTile<Spec, Spec::kStepRows, kWidth<kNumber>>;
      const WgmmaDescriptor a = resident_ + (jobs_.stage * sizeof(ResidentTiles<Spec>) +
                                             kNumber * sizeof(ResidentTiles<Spec>::first));
      const WgmmaDescriptor b = streamed<kNumber>();
      wgmma_fence();
#pragma unroll
      for (int depth = 0; depth < Resident::kDepth; depth += kWgmmaK) {
        wgmma<T, false, false>(scores.sums, a + Resident::bytes_to(depth),
                               b + Streamed::bytes_to(depth), depth > 0);
      }
      wgmma_commit();
    }

    KILN_DEVICE void finish_scores(auto&... scores) {
      finish_accumulate(scores...);
      if (is_last_) release_job();
    }

    template <int kNumber>
    KILN_DEVICE void start_accumulate(Fragment<kWidth<kNumber>>& accumulators,
                                      const Scores& weights) const {
      constexpr int kKSteps = Spec::kStepRows / kWgmmaK;
      Bits<16> a_fragments[kKSteps];
#pragma unroll
      for (int i = 0; i < kKSteps; ++i) a_fragments[i] = as_a_operand<T>(weights, i * kWgmmaK);
      const WgmmaDescriptor b = streamed<kNumber>();
      wgmma_fence_accumulators(accumulators.sums);  // Keeps the compiler's writes above the fence.
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kKSteps; ++i)
        wgmma<T, true>(accumulators.sums, a_fragments[i], b + i * kWgmmaK * kLineBytes);
      wgmma_commit();
    }

    KILN_DEVICE void finish_accumulate(auto&... accumulators) const {
      wgmma_wait<0>();
      (wgmma_fence_accumulators(accumulators.sums), ...);
    }

    KILN_DEVICE void await_second() const {
      shared().streamed_slots[ring_.stage][1].await_contents(ring_.parity);
    }

    KILN_DEVICE const StepRowStats<Spec>& row_stats() const {
      return shared().row_stats[ring_.stage];
    }

    template <int kNumber>
    KILN_DEVICE void release() const {
      shared().streamed_slots[ring_.stage][kNumber].release();
    }

   private:
    template <int kNumber>
    KILN_DEVICE WgmmaDescriptor streamed() const {
      return streamed_ + (ring_.stage * sizeof(StreamedTiles<Spec>) +
                          kNumber * sizeof(StreamedTiles<Spec>::first));
    }

    WgmmaDescriptor resident_;  // Both describe stage 0 of their ring.
    WgmmaDescriptor streamed_;
    Ring<Spec::kJobStages> jobs_;
    Ring<Spec::kStages> ring_;
    bool is_last_ = false;
  };

  KILN_DEVICE static void consume(const AttentionArguments& arguments, int group) {
    Operands operands(group);
#pragma unroll 1
    while (true) {
      const JobNote note = operands.await_job();
      if (!warp_uniform(note.exists)) return;
      const Job& job = note.job;
      const Span seen =
          job.seen_from(arguments.window, job.position + group * kSlabRows, kSlabRows);
      Pass pass(arguments, job, job.position + warp_index() * kFragmentRows);
      bool has_more = warp_uniform(note.has_steps);
      if (!has_more) operands.release_job();
#pragma unroll 1
      for (; has_more; has_more = operands.leave_step()) {
        const Step step = operands.await_step();
        if (warp_uniform(step.meets(seen, Spec::kStepRows))) {
          pass.take(step, operands);
        } else {
          operands.skip_step();
        }
      }
      pass.finish(shared().buffers[warp_index()]);
    }
  }
};

}  // namespace kiln::device
