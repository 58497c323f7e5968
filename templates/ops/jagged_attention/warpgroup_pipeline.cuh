// The pipeline of attention's main loops for Hopper, in the style of FlashAttention-3: a persistent
// kernel with warp specialisation, TMA and wgmma.
//
//   Producer   One warp draws jobs and chooses their steps. By TMA it loads kTileRows resident rows
//              into a ring of kJobStages, and tiles of kStepRows streamed rows into a ring of
//              kStages. A *note* in shared memory says which job or step each stage holds.
//   Consumers  Two or three warpgroups multiply them, each on a slab of 64 resident rows.
//
// A job with no steps gets one whose tiles are zeros, so that consumers treat all jobs alike. After
// the last job comes a note of one that does not exist, with a step for which nothing is loaded.
#pragma once

#include "templates/gemm/warpgroup_pipeline.cuh"
#include "templates/ops/jagged_attention/bands.cuh"

namespace kiln::device {

// The full and empty mbarriers of a buffer that one warp fills and kReaders warps read. Every lane
// arrives: compute-sanitizer does not see one lane's arrival as ordering another's accesses.
template <int kReaders>
struct SlotBarriers {
  Barrier full;
  Barrier empty;

  // With `awaits_copies`, each lane arrives a second time, when its cp.async copies have landed.
  KILN_DEVICE void init(bool awaits_copies = false) {
    barrier_init(&full, awaits_copies ? 2 * kWarpSize : kWarpSize);
    barrier_init(&empty, kReaders * kWarpSize);
  }

  // Whole warps call the methods below.
  KILN_DEVICE void await_room(u32 parity) { barrier_wait(&empty, parity ^ 1); }
  KILN_DEVICE void await_contents(u32 parity) { barrier_wait(&full, parity); }

  // Call it after the warp's ordinary writes, and after starting TMA loads of `bytes` in all.
  KILN_DEVICE void publish(int bytes) { barrier_arrive_expecting(&full, bytes / kWarpSize); }
  KILN_DEVICE void release() { barrier_arrive(&empty); }
};

// `Scratch` is the main loop's own tiles, and `Signals` its own barriers.
template <class Spec, class Scratch, class Signals>
class AttentionPipeline {
 public:
  static constexpr int kGroups = Spec::kGroups;

  // The whole block calls this. The producer's other warps call help(their index from 0).
  template <class Consume, class Help>
  KILN_DEVICE static void run(const AttentionArguments& arguments, Consume consume, Help help) {
    if (thread_index() == 0) shared().init();
    sync_block();  // The barriers are ready.
    specialise_warpgroups<kGroups, Spec::kProducerRegisters>(
        [&](int warp) { warp == 0 ? produce(arguments) : help(warp - 1); }, consume);
  }

  KILN_DEVICE static Scratch& scratch() { return shared().scratch; }
  KILN_DEVICE static Signals& signals() { return shared().signals; }

 private:
  using T = typename Spec::Element;
  using Stage = Ring<Spec::kStages>;
  using JobStage = Ring<Spec::kJobStages>;
  using Slot = SlotBarriers<kGroups * kGroupWarps>;

  template <int kNumber>
  static constexpr int kWidth = kNumber == 0 ? Spec::kHeadSize : Spec::kValueSize;

  // A job's note outlives its resident tile: it is written before that has room, and read until the
  // next job ends.
  static constexpr int kJobNotes = 8;
  static_assert(kJobNotes >= Spec::kJobStages + 3);

  struct JobNote {
    Job job;
    bool exists;
  };

  struct Load {
    TileView view;
    Stage at;
    bool exists;
  };

  // A step's note shares the barriers of its first operand, and its row stats those of the second.
  struct Shared {
    ResidentTiles<Spec> resident[Spec::kJobStages];
    StreamedTiles<Spec> streamed[Spec::kStages];
    Scratch scratch;
    StepRowStats<Spec> row_stats[Spec::kStages];
    Step steps[Spec::kStages];
    JobNote jobs[kJobNotes];
    Slot resident_slots[Spec::kJobStages];
    Slot streamed_slots[Spec::kStages][2];
    Signals signals;

    KILN_DEVICE void init() {
      for (Slot& slot : resident_slots) slot.init();
      for (Slot(&pair)[2] : streamed_slots) pair[0].init(), pair[1].init(Spec::kKeysResident);
      signals.init();
    }
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }

  KILN_DEVICE static void produce(const AttentionArguments& arguments) {
    const auto draw = [&] { return lane_index() == 0 ? count_relaxed(arguments.tickets) : 0; };
    JobFinder<Spec> finder;
    Stage stage;
    Load late = {};  // The second operand of the previous step.
    u32 ticket = draw();
#pragma unroll 1
    for (u32 number = 0;; ++number) {
      const JobNote& note = write_note(arguments, finder, shuffle(ticket, 0), number);
      const bool exists = note.exists;
      StepIterator<Spec> steps(arguments, note.job);
      bool is_first = true;
#pragma unroll 1
      for (Step step = {}; !step.has(Step::kLast); stage.next(), is_first = false) {
        step = steps.next();
        // Early, so that the wait for room hides its latency.
        if (step.has(Step::kLast)) ticket = draw();
        Load load = {streamed_view<Spec>(note.job, step), stage, exists};
        if constexpr (Spec::kPaged) {
          Bands<Spec> bands(arguments, note.job, step.position,
                            step.has(Step::kExists) ? note.job.streamed_length : 0);
          step.flags |= bands.check(arguments, note.job);
          load.view = bands.view(note.job);
        }
        if (!step.has(Step::kExists)) load.view.end_row = 0;

        // In the order in which their room comes free. The forward pass holds V a step longer.
        send_streamed<0>(arguments, load, [&] {
          if (lane_index() == 0) shared().steps[stage.stage] = step;
        });
        if constexpr (Spec::kIsForward) {
          if (is_first) send_job(arguments, note, number);
          if (late.exists) send_streamed<1>(arguments, late, [] {});
          late = load;
        } else {
          send_streamed<1>(arguments, load, [&] {
            if (!Spec::kKeysResident) return;
            if (exists)
              shared().row_stats[stage.stage].template start_load<Spec>(arguments, load.view);
            barrier_arrive_after_copies(&shared().streamed_slots[stage.stage][1].full);
          });
          if (is_first) send_job(arguments, note, number);
        }
      }
      if (!exists) return;
    }
  }

  // The producer too reads the job from its note, as it has few registers.
  KILN_DEVICE static const JobNote& write_note(const AttentionArguments& arguments,
                                               JobFinder<Spec>& finder, u32 ticket, u32 number) {
    JobNote found = {};
    found.exists = finder.find(arguments, ticket, found.job);
    JobNote& note = shared().jobs[number % kJobNotes];
    if (lane_index() == 0) note = found;
    sync_warp();
    return note;
  }

  KILN_DEVICE static JobStage job_stage(u32 number) {
    return {number % Spec::kJobStages, number / Spec::kJobStages % 2};
  }

  KILN_DEVICE static void send_job(const AttentionArguments& arguments, const JobNote& note,
                                   u32 number) {
    const JobStage at = job_stage(number);
    Slot& slot = shared().resident_slots[at.stage];
    ResidentTiles<Spec>& tiles = shared().resident[at.stage];
    slot.await_room(at.parity);
    if (lane_index() == 0 && note.exists) {
      const TileView view = resident_view(note.job, note.job.position, note.job.resident.length);
      tma_load_tile</*kPacked=*/true>(tiles.first, arguments.resident[0], view, &slot.full);
      if constexpr (Spec::kResidentOperands == 2)
        tma_load_tile</*kPacked=*/true>(tiles.second, arguments.resident[1], view, &slot.full);
    }
    slot.publish(note.exists ? sizeof tiles : 0);
  }

  template <int kNumber, class WriteBeside>
  KILN_DEVICE static void send_streamed(const AttentionArguments& arguments, const Load& load,
                                        WriteBeside write_beside) {
    Slot& slot = shared().streamed_slots[load.at.stage][kNumber];
    auto& tile = tile_of<kNumber>(shared().streamed[load.at.stage]);
    slot.await_room(load.at.parity);
    // With pages, each band is a box of its own.
    if (lane_index() < (Spec::kPaged ? Bands<Spec>::kCount : 1) && load.exists) {
      TileView view = load.view;
      const int page_start =
          Spec::kPaged ? view.corner.batch * arguments.pages.rows_apart[kNumber] : 0;
      view.corner.row += page_start;
      view.end_row += page_start;
      tma_load_tile</*kPacked=*/true>(tile, arguments.streamed[kNumber], view, &slot.full,
                                      Spec::kPaged ? lane_index() * kBandRows : 0);
    }
    write_beside();
    slot.publish(load.exists ? sizeof tile : 0);
  }

 public:
  // One warpgroup's place in the two rings, and its GEMMs on their tiles. The GEMMs only start: the
  // caller commits them and waits.
  class Consumer {
   public:
    KILN_DEVICE explicit Consumer(int slab)
        : resident_(shared().resident[0].first.lines[slab * kSlabRows], 0),
          streamed_(shared().streamed[0].first.lines, Spec::kStepRows * kLineBytes) {}

    // Moves on to the next job, and returns whether there is one.
    KILN_DEVICE bool await_job() {
      const JobStage at = job_stage(++job_number_);
      shared().resident_slots[at.stage].await_contents(at.parity);
      return ballot(shared().jobs[job_number_ % kJobNotes].exists) != 0;
    }

    // With `back` = 1, the job before it.
    KILN_DEVICE const Job& job(int back = 0) const {
      return shared().jobs[(job_number_ - back) % kJobNotes].job;
    }

    KILN_DEVICE ResidentTiles<Spec>& resident() const {
      return shared().resident[job_stage(job_number_).stage];
    }

    // Call it once for each job, after the last GEMM on its resident tiles.
    KILN_DEVICE void release_resident() const {
      shared().resident_slots[job_stage(job_number_).stage].release();
    }

    // Waits for the step's first operand too.
    KILN_DEVICE static Step await_step(Stage at) {
      shared().streamed_slots[at.stage][0].await_contents(at.parity);
      return step_note(at);
    }

    KILN_DEVICE static const Step& step_note(Stage at) { return shared().steps[at.stage]; }

    // It comes before any use of the second operand or the row stats, and before their release.
    KILN_DEVICE static void await_second(Stage at) {
      shared().streamed_slots[at.stage][1].await_contents(at.parity);
    }

    KILN_DEVICE static const StepRowStats<Spec>& row_stats(Stage at) {
      return shared().row_stats[at.stage];
    }

    KILN_DEVICE static void release_first(Stage at) {
      shared().streamed_slots[at.stage][0].release();
    }
    KILN_DEVICE static void release_second(Stage at) {
      shared().streamed_slots[at.stage][1].release();
    }

    // scores = resident[kNumber] * streamed[kNumber]^T
    template <int kNumber>
    KILN_DEVICE void start_scores(Fragment<Spec::kStepRows>& scores, Stage at) const {
      using Resident = HeadTile<Spec, Spec::kTileRows, kWidth<kNumber>>;
      using Streamed = HeadTile<Spec, Spec::kStepRows, kWidth<kNumber>>;
      const WgmmaDescriptor a =
          resident_ + (job_stage(job_number_).stage * sizeof(ResidentTiles<Spec>) +
                       kNumber * sizeof(ResidentTiles<Spec>::first));
      const WgmmaDescriptor b = streamed<kNumber>(at);
      wgmma_fence();
#pragma unroll
      for (int depth = 0; depth < Resident::kDepth; depth += kWgmmaK) {
        wgmma<T, false, false>(scores.sums, a + Resident::bytes_to(depth),
                               b + Streamed::bytes_to(depth), depth > 0);
      }
    }

    // sums += weights * streamed[kNumber]
    template <int kNumber>
    KILN_DEVICE void start_accumulate(Fragment<kWidth<kNumber>>& sums,
                                      const HeldOperand<T, Spec::kStepRows>& weights,
                                      Stage at) const {
      const WgmmaDescriptor b = streamed<kNumber>(at);
      wgmma_fence_accumulators(sums.sums);  // Keeps the compiler's writes above the fence.
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < Spec::kStepRows / kWgmmaK; ++i)
        wgmma<T, true>(sums.sums, weights.squares[i], b + i * kWgmmaK * kLineBytes);
    }

   private:
    template <int kNumber>
    KILN_DEVICE WgmmaDescriptor streamed(Stage at) const {
      return streamed_ + (at.stage * sizeof(StreamedTiles<Spec>) +
                          kNumber * sizeof(StreamedTiles<Spec>::first));
    }

    WgmmaDescriptor resident_;  // Both describe stage 0 of their ring.
    WgmmaDescriptor streamed_;
    u32 job_number_ = ~0U;
  };
};

// Waits for all but the newest kPending groups of GEMMs, whose results these are.
template <int kPending, class... Fragments>
KILN_DEVICE void finish_gemms(Fragments&... results) {
  wgmma_wait<kPending>();
  (wgmma_fence_accumulators(results.sums), ...);
}

}  // namespace kiln::device
