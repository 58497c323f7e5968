// The decode pass, for segments with few queries, on any GPU. Memory bounds it, so each job
// (decode_job.cuh) is a block of one warp, with a cp.async pipeline of its own and no barriers.
// The arithmetic is that of forward.cuh.
#pragma once

#include "templates/ops/jagged_attention/bands.cuh"
#include "templates/ops/jagged_attention/decode_job.cuh"
#include "templates/ops/jagged_attention/forward.cuh"

namespace kiln::device {

template <class Spec>
class Decode {
 public:
  using Arguments = AttentionArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_wait();  // First, as the later kernels rely on the schedule too.
    pdl_launch_dependents();
    // Neighbouring blocks take the heads of the same rows, which are adjacent in memory.
    const u32 key_heads = arguments.query_heads / arguments.group;
    const u32 job = block_index() / key_heads;
    const i32* const first_jobs = arguments.decode.first_jobs;
    const int segments = arguments.resident_segments.count;
    if (job >= static_cast<u32>(first_jobs[segments])) return;
    const int number = segment_with({{first_jobs, false}, {}, 0, 0, segments}, job, true);
    Decode(arguments, number, job - first_jobs[number], block_index() % key_heads).attend();
  }

 private:
  using T = typename Spec::Element;
  using Softmax = TileSoftmax<Spec>;
  using Out = typename Softmax::Out;
  static_assert(Spec::kThreads == kWarpSize);

  struct Shared {
    HeadTile<Spec, kFragmentRows, Spec::kHeadSize> queries;  // Afterwards, the warp's buffer.
    StreamedTiles<Spec> streamed[Spec::kStages];
  };
  static_assert(sizeof(Shared) <= Spec::kSharedBytes);

  KILN_DEVICE static Shared& shared() { return *static_cast<Shared*>(dynamic_shared()); }

  KILN_DEVICE Decode(const Arguments& arguments, int number, u32 job, int key_head)
      : arguments_(arguments), place_(arguments.decode.places[number]), number_(job) {
    const DecodeSegment<Spec> segment(arguments, number);
    job_ = segment.job;
    job_.key_head = key_head;
    job_.head = key_head * arguments.group;
    row_ = job % segment.tiles * kFragmentRows;
    keys_ = segment.piece(job / segment.tiles, place_.pieces);
  }

  KILN_DEVICE Query query(int line) const {
    return query_in_row<Spec>(arguments_, row_ + line, job_.head);
  }

  // How many of the tile's rows belong to the first `positions` queries.
  KILN_DEVICE int rows_of(int positions) const { return positions * arguments_.group - row_; }

  KILN_DEVICE T* address_of(const MatrixGrid& grid, int line, int column) const {
    const auto [position, head] = query(line);
    return address_in<T>(grid, {column, job_.resident.start + position, 0, head});
  }

  KILN_DEVICE void attend() const {
    Step step = {keys_.begin, job_.head, Step::kExists | Step::kUnmasked};
    Ring<Spec::kStages> filled;
    int unfetched = keys_.begin;
    // The table is read a step ahead of its use.
    Bands<Spec> bands(arguments_, job_, unfetched, keys_.end);
    const auto fill = [&] {
      if (unfetched < keys_.end) {
        step.flags |= bands.check(arguments_, job_);
        bands.copy(arguments_, job_, shared().streamed[filled.stage]);
        bands = Bands<Spec>(arguments_, job_, unfetched += Spec::kStepRows, keys_.end);
      }
      commit_copies();
      filled.next();
    };
    fetch_queries();
#pragma unroll 1
    for (int i = 0; i < Spec::kStages - 1; ++i) fill();

    const Span whole = whole_steps();
    Softmax softmax;
    Out out = {};
#pragma unroll 1
    for (Ring<Spec::kStages> ring; step.position < keys_.end;
         step.position += Spec::kStepRows, ring.next()) {
      wait_for_copy_groups<Spec::kStages - 2>();
      sync_warp();  // This stage has landed, and all have left the one to be refilled.
      fill();
      StreamedTiles<Spec>& tiles = shared().streamed[ring.stage];
      typename Softmax::Scores scores = {};
      warp_gemm_ss<1>(&scores, shared().queries, 0, tiles.first);
      step.flags &= ~Step::kWhole;
      if (whole.begin <= step.position && step.position < whole.end) step.flags |= Step::kWhole;
      const ScoreBlock<Spec> block(arguments_, job_, row_, 0, step);
      softmax.weigh(arguments_, block, Softmax::prepare(block, scores), scores, out, [] {});
      warp_gemm_rs<1>(&out, &scores, tiles.second.transposed());
    }
    wait_for_copies();
    sync_warp();  // The queries' tile is free.
    place_.pieces > 1 ? write_partial(softmax, out) : write_output(softmax, out);
  }

  // The positions of those that need no mask. An expression must not see the rows of padding.
  KILN_DEVICE Span whole_steps() const {
    if (!Spec::kRawScores || !(arguments_.scale > 0)) return {};
    return {job_.seen_from(arguments_.window, job_.resident.length - 1).begin,
            job_.seen_from(arguments_.window, 0).end - Spec::kStepRows + 1};
  }

  KILN_DEVICE void fetch_queries() const {
    const MatrixGrid& grid = arguments_.resident[0].grid;
    for_each_unit<kWarpSize>(shared().queries, [&](T* destination, int box, int line, int within) {
      const int column = box * kPerLine<T> + within;
      copy_unit<Spec>(destination, grid, address_of(grid, line, column),
                      line < rows_of(job_.resident.length) ? grid.columns.extent - column : 0);
    });
  }

  KILN_DEVICE void write_partial(const Softmax& softmax, Out& out) const {
    auto& partial = DecodePartial<Spec>::of(arguments_, place_, number_, job_.key_head);
    const FragmentCoord coord = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const FloatPair state = softmax.state(half);
      const int line = coord.own_row(half);
      if (line >= rows_of(job_.resident.span)) continue;
      if (lane_index() % 4 == 0) partial.states[line] = state;
#pragma unroll
      for (int j = 0; j < Out::kPerRow; j += 2)
        Pack<float, 2>::round(out.template run<2>(half, j))
            .store(&partial.out[line][coord.own_column(j)]);
    }
  }

  KILN_DEVICE void write_output(const Softmax& softmax, Out& out) const {
    softmax.normalise(arguments_, job_, row_, out);
    blank_rows_from(out, rows_of(job_.resident.length), /*bad=*/false);
    const MatrixGrid& grid = arguments_.results[0];
    const int rows = rows_of(job_.resident.span);
    auto strips = in_whole_strips(out);
    auto& buffer = reinterpret_cast<WarpBuffer&>(shared().queries);
    if constexpr (Spec::kAligned) {
      write_vectors<T>(
          strips, buffer, [&](int line) { return address_of(grid, line, 0); }, rows,
          grid.columns.extent);
    } else {
      for_each_element(strips, buffer, rows, grid.columns.extent,
                       [&](int line, int column, float value) {
                         Pack<T, 1>::round({value}).store(address_of(grid, line, column));
                       });
    }
  }

  const Arguments& arguments_;
  DecodePlace place_;
  u32 number_;  // Within its segment and key head.
  Job job_;
  int row_;  // The tile's first, among the packed queries of its group.
  Span keys_;
};

}  // namespace kiln::device
