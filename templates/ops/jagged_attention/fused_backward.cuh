// The fused backward pass for Hopper: a keys pass with a fifth GEMM, as in FlashAttention-3. The
// two warpgroups put their dS^T together in shared memory, and each multiplies it by K for half of
// the step's term of dQ, which query_sums.cuh adds up.
#pragma once

#include "templates/ops/jagged_attention/backward_consumer.cuh"
#include "templates/ops/jagged_attention/query_sums.cuh"

namespace kiln::device {

template <class Spec>
class FusedBackward {
 public:
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    const auto write_terms = [&](int warp) {
      if (warp < Queue::kWriters && lane_index() == 0)
        terms().write(arguments.query_sums, Pipeline::scratch().terms, warp);
    };
    Pipeline::run(arguments, [&](int group) { consume(arguments, group); }, write_terms);
  }

 private:
  using T = typename Spec::Element;
  using Queue = TermQueue<Spec>;
  using Tile = typename Queue::Tile;
  using Gradients = HeadTile<Spec, Spec::kTileRows, Spec::kStepRows>;  // dS^T

  struct Scratch {
    Gradients gradients;
    Tile terms[Spec::kTermStages];
  };

  struct Signals {
    Barrier has_gradients;
    Queue terms;

    KILN_DEVICE void init() {
      barrier_init(&has_gradients, 2 * kGroupWarps * kWarpSize);
      terms.init();
    }
  };

  using Pipeline = AttentionPipeline<Spec, Scratch, Signals>;
  using Consumer = BackwardConsumer<Spec, Pipeline>;
  static_assert(Spec::kGroups == 2 && Spec::kStages >= 2);

  KILN_DEVICE static Queue& terms() { return Pipeline::signals().terms; }

  KILN_DEVICE static void consume(const Arguments& arguments, int group) {
    Consumer consumer(arguments, group);
    u32 number = 0;  // Of the next term.
#pragma unroll 1
    while (consumer.start_job()) {
      Step step = consumer.await_step();
      if (step.has(Step::kExists)) {
        const u32 first = number;
#pragma unroll 1
        for (bool is_last = false; !is_last; ++number) {
          is_last = step.has(Step::kLast);
          step = take(consumer, group, step, number, /*is_first=*/number == first);
        }
        terms().publish(number - 1);
      } else {
        consumer.skip_step(step);
      }
      // The warp's own rows of dS^T are free once the other warpgroup has multiplied them.
      terms().await_earlier(number);
      auto* const buffers = reinterpret_cast<WarpBuffer*>(Pipeline::scratch().gradients.lines);
      consumer.finish_job(buffers[warp_index()]);
    }
    terms().close(number);
  }

  // Returns the job's next step. Fences and barriers are slow while GEMMs keep shared memory busy,
  // so they go where the warpgroup would wait anyway: a term is published in the step after its
  // own.
  KILN_DEVICE static Step take(Consumer& consumer, int group, const Step& step, u32 number,
                               bool is_first) {
    Barrier* const has_gradients = &Pipeline::signals().has_gradients;
    const auto publish = [&] {
      if (!is_first) terms().publish(number - 1);
      terms().announce(number, consumer.step_note());
    };
    const auto held = consumer.differentiate(step, publish, [] {});
    terms().await_earlier(number);
    held.gradients.store(Pipeline::scratch().gradients, warp_index() * kFragmentRows);
    consumer.start_dv(held.weights);
    fence_async_proxy();
    barrier_arrive(has_gradients);
    barrier_wait(has_gradients, number % 2);

    Strip term;
    start_term(term, consumer.tiles().resident(), group);
    consumer.start_dq_or_dk(held.gradients);
    finish_gemms<1>(term);
    if (step.has(Step::kLast)) consumer.tiles().release_resident();
    terms().store(Pipeline::scratch().terms, number, group, term);
    const Step next = step.has(Step::kLast) ? step : consumer.await_step(/*ahead=*/1);
    consumer.finish_step();
    return next;
  }

  // The warpgroup's part of dS K. Both operands are transposed, and a box of either has a line for
  // each of the tile's keys.
  KILN_DEVICE static void start_term(Strip& term, ResidentTiles<Spec>& keys, int group) {
    constexpr int kBoxBytes = Gradients::kBoxBytes;
    const WgmmaDescriptor a = WgmmaDescriptor(Pipeline::scratch().gradients.lines, kBoxBytes) +
                              (Tile::kSharesRows ? group * kBoxBytes : 0);
    const WgmmaDescriptor b =
        WgmmaDescriptor(keys.first.lines, kBoxBytes) + (Tile::kSharesRows ? 0 : group * kBoxBytes);
    wgmma_fence();
#pragma unroll
    for (int key = 0; key < Spec::kTileRows; key += kWgmmaK)
      wgmma<T, true, true>(term.sums, a + key * kLineBytes, b + key * kLineBytes, key > 0);
    wgmma_commit();
  }
};

}  // namespace kiln::device
