// With grouped-query attention, a keys pass may have too few jobs to fill the GPU evenly. Several
// jobs then share a tile of keys, each with some of the group's query heads. Their warps leave dK
// and dV in the workspace, and the last to arrive adds them up in a fixed order.
#pragma once

#include "templates/gemm/raw_fragment.cuh"
#include "templates/ops/jagged_attention/tiles.cuh"

namespace kiln::device {

template <class Spec>
class SplitSums {
 public:
  // `row` is the position of the warp's first key in its segment.
  KILN_DEVICE SplitSums(const AttentionArguments& arguments, const Job& job, int row)
      : arguments_(arguments), job_(job), row_(row) {}

  // A whole warp calls this. Returns whether it is to write the results, which it then holds.
  KILN_DEVICE bool merge(Fragment<Spec::kHeadSize>& dk, Fragment<Spec::kValueSize>& dv) const {
    const HeadSplits& splits = arguments_.splits;
    if (splits.count == 1) return true;
    if (row_ >= job_.resident.length) return job_.split == 0;
    const i64 tile = tile_number<kFragmentRows>(job_.segment, job_.resident.start, row_);
    const i64 index = tile * (arguments_.query_heads / arguments_.group) + job_.head;
    Partial* const partials = reinterpret_cast<Partial*>(splits.partials) + index * splits.count;
    if constexpr (kGivesDk) partials[job_.split].dk.store(dk);
    if constexpr (Spec::kGivesDv) partials[job_.split].dv.store(dv);
    if (arrive(splits.arrivals + 2 * index + kGivesDk) != splits.count) return false;
    dk = {};
    dv = {};
#pragma unroll 1
    for (int split = 0; split < splits.count; ++split) {
      if constexpr (kGivesDk) partials[split].dk.add_to(dk);
      if constexpr (Spec::kGivesDv) partials[split].dv.add_to(dv);
    }
    return true;
  }

 private:
  static constexpr bool kGivesDk = Spec::kResidentOperands == 2;

  struct Partial {
    RawFragment<Spec::kHeadSize> dk;
    RawFragment<Spec::kValueSize> dv;
  };

  // Returns the arrivals so far.
  KILN_DEVICE static u32 arrive(u64* arrivals) {
    sync_warp();  // Lane 0 publishes what all have stored,
    const u32 earlier = lane_index() == 0 ? count_in_order(arrivals) : 0;
    sync_warp();  // and all see what it has acquired.
    return shuffle(earlier, 0) + 1;
  }

  const AttentionArguments& arguments_;
  const Job& job_;
  int row_;
};

}  // namespace kiln::device
