// Runs a pass on Hopper. One warp draws jobs, chooses their steps and feeds both through the copy
// engine, each with a note that says what it is. Warpgroups take 64 own rows each. They do not wait
// for one another, so the tensor cores work for one while another works on its weights.
#pragma once

#include "templates/gemm/warpgroup_pipeline.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

// A place in shared memory that one warp fills, and that kReaders warps read. Each lane arrives for
// itself: compute-sanitizer does not see one lane's arrival as ordering another's accesses.
template <int kReaders>
struct Handover {
  Barrier full;
  Barrier empty;

  KILN_DEVICE void init() {
    barrier_init(&full, kWarpSize);
    barrier_init(&empty, kReaders * kWarpSize);
  }

  // The rest take whole warps.
  KILN_DEVICE void await_room(u32 parity) { barrier_wait(&empty, parity ^ 1); }
  KILN_DEVICE void await_contents(u32 parity) { barrier_wait(&full, parity); }

  // After the warp's own writes, and the start of copies of so many bytes.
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
  using Slot = Handover<kGroups * kGroupWarps>;

  struct JobNote {
    Job job;
    bool exists;
    bool has_steps;
  };

  struct StepNote {
    Step step;
    bool is_last;
  };

  // A step's note travels with its first operand, and its facts with the second.
  struct Shared {
    OwnTiles<Spec> own[Spec::kJobStages];
    OtherTiles<Spec> others[Spec::kStages];
    WarpBuffer buffers[kGroups * kGroupWarps];
    StepRowStats<Spec> facts[Spec::kStages];
    JobNote jobs[Spec::kJobStages];
    StepNote steps[Spec::kStages];
    Slot own_slots[Spec::kJobStages];
    Slot other_slots[Spec::kStages][2];

    KILN_DEVICE void init() {
      for (Slot& slot : own_slots) slot.init();
      for (Slot(&pair)[2] : other_slots) pair[0].init(), pair[1].init();
    }
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }

  // On values that the lanes share. The compiler must know that a warp takes one branch.
  KILN_DEVICE static bool agreed(bool condition) { return ballot(condition) != 0; }

  KILN_DEVICE static void produce(const AttentionArguments& arguments) {
    const auto draw = [&] { return lane_index() == 0 ? count_relaxed(arguments.tickets) : 0; };
    JobFinder<Spec> finder;
    Ring<Spec::kJobStages> jobs;
    Ring<Spec::kStages> ring;
    u32 ticket = draw();
#pragma unroll 1
    for (Job job;; jobs.next()) {
      if (!finder.find(arguments, shuffle(ticket, 0), job)) return send_job(arguments, {}, jobs);
      Steps<Spec> steps(arguments, job);
      Step step = steps.next();
      send_job(arguments, {job, true, step.exists()}, jobs);
      if (!step.exists()) ticket = draw();
#pragma unroll 1
      for (; step.exists(); ring.next()) {
        const Step next = steps.next();
        if (!next.exists()) ticket = draw();  // Early, so that the wait for room hides its trip.
        send_step(arguments, job, {step, !next.exists()}, ring);
        step = next;
      }
    }
  }

  KILN_DEVICE static void send_job(const AttentionArguments& arguments, const JobNote& note,
                                   Ring<Spec::kJobStages> ring) {
    Slot& slot = shared().own_slots[ring.stage];
    OwnTiles<Spec>& tiles = shared().own[ring.stage];
    slot.await_room(ring.parity);
    if (lane_index() == 0) shared().jobs[ring.stage] = note;
    if (lane_index() == 0 && note.has_steps) {
      const TileView excerpt = own_excerpt(note.job, note.job.position, note.job.own.length);
      fetch_boxes</*kPacked=*/true>(tiles.first, arguments.own[0], excerpt, &slot.full);
      if constexpr (Spec::kOwnOperands == 2)
        fetch_boxes</*kPacked=*/true>(tiles.second, arguments.own[1], excerpt, &slot.full);
    }
    slot.publish(note.has_steps ? sizeof tiles : 0);
  }

  KILN_DEVICE static void send_step(const AttentionArguments& arguments, const Job& job,
                                    const StepNote& note, Ring<Spec::kStages> ring) {
    constexpr int kRowStatsPerLane = Spec::kOwnsKeys ? Spec::kStepRows / kWarpSize : 0;
    const TileView excerpt = other_excerpt<Spec>(arguments, job, note.step);
    RowStats facts[kRowStatsPerLane + 1];  // Asked for ahead of the waits, which hide their trip.
#pragma unroll
    for (int i = 0; i < kRowStatsPerLane; ++i) {
      facts[i] = RowStats::of<Spec>(arguments, excerpt.corner.row + i * kWarpSize + lane_index(),
                                    excerpt.end_row, note.step.query_head);
    }
    const auto send = [&](int number, auto& tile, auto write_beside) {
      Slot& slot = shared().other_slots[ring.stage][number];
      slot.await_room(ring.parity);
      if (lane_index() == 0)
        fetch_boxes</*kPacked=*/true>(tile, arguments.other[number], excerpt, &slot.full);
      write_beside();
      slot.publish(sizeof tile);
    };
    send(0, shared().others[ring.stage].first, [&] {
      if (lane_index() == 0) shared().steps[ring.stage] = note;
    });
    send(1, shared().others[ring.stage].second, [&] {
#pragma unroll
      for (int i = 0; i < kRowStatsPerLane; ++i)
        shared().facts[ring.stage].set(i * kWarpSize + lane_index(), facts[i]);
    });
  }

  // As tiles.cuh describes.
  class Operands {
   public:
    KILN_DEVICE explicit Operands(int group)
        : own_(shared().own[0].first.lines[group * kSlabRows], 0),
          other_(shared().others[0].first.lines, Spec::kStepRows * kLineBytes) {}

    KILN_DEVICE JobNote await_job() {
      shared().own_slots[jobs_.stage].await_contents(jobs_.parity);
      return shared().jobs[jobs_.stage];
    }

    KILN_DEVICE Step await_step() {
      shared().other_slots[ring_.stage][0].await_contents(ring_.parity);
      const StepNote note = shared().steps[ring_.stage];
      is_last_ = agreed(note.is_last);
      return note.step;
    }

    KILN_DEVICE void release_job() {
      shared().own_slots[jobs_.stage].release();
      jobs_.next();
    }

    // It still waits, or it could release the second operand twice in one phase.
    KILN_DEVICE void skip_step() {
      if (is_last_) release_job();
      release<0>();
      await_second();
      release<1>();
    }

    // Returns whether the job has more.
    KILN_DEVICE bool leave_step() {
      ring_.next();
      return !is_last_;
    }

    template <int kNumber>
    KILN_DEVICE void start_scores(Scores& scores) const {
      using Own = HeadTile<Spec, Spec::kTileRows, kWidth<kNumber>>;
      using Other = HeadTile<Spec, Spec::kStepRows, kWidth<kNumber>>;
      const SharedOperand a =
          own_ + (jobs_.stage * sizeof(OwnTiles<Spec>) + kNumber * sizeof(OwnTiles<Spec>::first));
      const SharedOperand b = other<kNumber>();
      wgmma_fence();
#pragma unroll
      for (int depth = 0; depth < Own::kDepth; depth += kGemmDepth) {
        wgmma<T, false, false>(scores.sums, a + Own::bytes_to(depth), b + Other::bytes_to(depth),
                               depth > 0);
      }
      wgmma_commit();
    }

    KILN_DEVICE void finish_scores(auto&... scores) {
      finish_sums(scores...);
      if (is_last_) release_job();
    }

    template <int kNumber>
    KILN_DEVICE void start_sum(Fragment<kWidth<kNumber>>& sums, const Scores& weights) const {
      constexpr int kSquares = Spec::kStepRows / kGemmDepth;
      Bits<16> squares[kSquares];
#pragma unroll
      for (int i = 0; i < kSquares; ++i) squares[i] = square_of<T>(weights, i * kGemmDepth);
      const SharedOperand b = other<kNumber>();
      warpgroup_collect(sums.sums);  // Or the compiler might change them after the next line.
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < kSquares; ++i)
        wgmma<T, true>(sums.sums, squares[i], b + i * kGemmDepth * kLineBytes);
      wgmma_commit();
    }

    KILN_DEVICE void finish_sums(auto&... sums) const {
      wgmma_wait<0>();
      (warpgroup_collect(sums.sums), ...);
    }

    KILN_DEVICE void await_second() const {
      shared().other_slots[ring_.stage][1].await_contents(ring_.parity);
    }

    KILN_DEVICE const StepRowStats<Spec>& facts() const { return shared().facts[ring_.stage]; }

    template <int kNumber>
    KILN_DEVICE void release() const {
      shared().other_slots[ring_.stage][kNumber].release();
    }

   private:
    template <int kNumber>
    KILN_DEVICE SharedOperand other() const {
      return other_ +
             (ring_.stage * sizeof(OtherTiles<Spec>) + kNumber * sizeof(OtherTiles<Spec>::first));
    }

    SharedOperand own_;  // In the first stage of each ring.
    SharedOperand other_;
    Ring<Spec::kJobStages> jobs_;
    Ring<Spec::kStages> ring_;
    bool is_last_ = false;
  };

  KILN_DEVICE static void consume(const AttentionArguments& arguments, int group) {
    Operands operands(group);
#pragma unroll 1
    while (true) {
      const JobNote note = operands.await_job();
      if (!agreed(note.exists)) return;
      const Job& job = note.job;
      const Span seen = job.seen_from(arguments.band, job.position + group * kSlabRows, kSlabRows);
      Pass pass(arguments, job, job.position + warp_index() * kFragmentRows);
      bool has_more = agreed(note.has_steps);
      if (!has_more) operands.release_job();
#pragma unroll 1
      for (; has_more; has_more = operands.leave_step()) {
        const Step step = operands.await_step();
        if (agreed(step.meets(seen, Spec::kStepRows))) {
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
