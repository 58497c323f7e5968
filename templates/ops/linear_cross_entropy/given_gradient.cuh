// The gradient of given_log_probs. For upstream gradients g, that of a row's z is
//
//   scatter(g) - p * sum(g)
//
// SumGivenGradient finds sum(g), which then joins the row's p_factor. ScatterGivenGradient adds the
// sparse term to the entries that LogitGradient or StoredGradient has left. In both, one warp takes
// each slot.
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/ops/linear_cross_entropy/slot.cuh"
#include "templates/softmax/given_classes.cuh"

namespace kiln::device {

template <class Spec>
struct SumGivenGradient {
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const CrossEntropyArguments& slots = arguments.slots;
    const u32 number = ThreadGroup<Spec::kThreads, kWarpSize>::index();
    if (number >= slots.shape.rows) return;
    const RowIndex row(slots.shape, number);
    const float* upstream = row.in<const float>(arguments.grad_given);
    GivenSums sums{};
#pragma unroll 4
    for (int place = lane_index(); place < slots.given_count; place += kWarpSize) {
      const i64 given = given_class<Spec>(slots, row, place);
      if (given == kNoClass) continue;
      sums.sum += given >= 0 && given < slots.target_limit ? upstream[place] : not_a_number();
      sums.size += fmax(upstream[place], -upstream[place]);
    }
    sums = {sum_lanes<kWarpSize>(sums.sum), sum_lanes<kWarpSize>(sums.size)};
    if (lane_index() == 0) arguments.given_sums[number] = sums;
  }
};

// The two terms cancel as a student nears its teacher, so the dense one is computed again here in
// fp32, and not read back rounded. A class may be listed twice, so its entry is first marked with
// NaN: whoever finds the mark supplies the dense term, and later ones add to what they find.
template <class Spec>
class ScatterGivenGradient {
 public:
  using Arguments = LinearArguments;

  KILN_DEVICE static void run(const Arguments& arguments) {
    pdl_prologue();
    const int index = static_cast<int>(ThreadGroup<Spec::kThreads, kWarpSize>::index());
    if (index >= size_of(arguments.block_rows)) return;
    const Slot<Spec> slot(arguments,
                          slot_of(arguments, row_in_block(arguments, index), arguments.position));
    if (slot.index.ignored()) return;
    const ScatterGivenGradient warp(slot, index);
    // The dense term of a smoothed or probability target is not known here.
    if constexpr (!RowTarget<Spec>::kHasSpread) warp.mark();
#pragma unroll 1
    for (int first = 0; first < arguments.slots.given_count; first += kWarpSize) {
      sync_warp();  // The marks and the earlier classes are stored.
      warp.add(first + lane_index());
    }
  }

 private:
  using Element = typename Spec::Element;

  KILN_DEVICE ScatterGivenGradient(const Slot<Spec>& slot, int index)
      : arguments_(slot.arguments),
        slots_(slot.arguments.slots),
        row_(slot.row),
        packed_(arguments_.packed_rows[index]),
        entries_(static_cast<Element*>(arguments_.entries.data) +
                 index * arguments_.entries.stride) {}

  // Its column among the entries, or -1.
  KILN_DEVICE int column_at(int place) const {
    if (place >= slots_.given_count) return -1;
    const u64 column = static_cast<u64>(given_class<Spec>(slots_, row_, place)) -
                       slots_.class_start - arguments_.first_class;
    return column < static_cast<u64>(arguments_.block_classes) ? static_cast<int>(column) : -1;
  }

  KILN_DEVICE void mark() const {
#pragma unroll 1
    for (int place = lane_index(); place < slots_.given_count; place += kWarpSize) {
      if (const int column = column_at(place); column >= 0)
        Pack<Element, 1>::round({not_a_number()}).store(entries_ + column);
    }
  }

  // Of the lanes that have one class, the first adds for them all.
  KILN_DEVICE void add(int place) const {
    const int column = column_at(place);
    const float own = column >= 0 ? row_.in<const float>(arguments_.grad_given)[place] : 0;
    float upstream = 0;
    bool is_first = true;
#pragma unroll 1
    for (u32 lanes = ballot(column >= 0); lanes != 0; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      const bool is_same = shuffle(column, lane) == column;
      const float theirs = shuffle(own, lane);
      upstream += is_same ? theirs : 0;
      is_first &= !is_same || lane >= lane_index();
    }
    if (column < 0 || !is_first) return;

    const float log_p = slots_.given_log_probs[row_.number() * slots_.given_count + place];
    const float z = (log_p + packed_.log_sum) / packed_.scale + packed_.reference;
    const Softcap<Spec::kSoftcap> softcap(slots_.softcap);
    float entry = Pack<Element, 1>::load(entries_ + column).unpack()[0] * packed_.row_factor;
    if (!RowTarget<Spec>::kHasSpread && entry != entry) {
      entry =
          arguments_.first_class + column == packed_.target
              ? packed_.target_entry
              : softcap.backward(z, fast_exp2(log_p * kLog2E) * factor_of_p<Spec>(packed_, log_p));
    }
    const float entry_scale = kSame<Element, Half> ? arguments_.state->entry_scale : 1;
    entry += softcap.backward(z, packed_.scale * entry_scale * upstream);
    Pack<Element, 1>::round({entry / packed_.row_factor}).store(entries_ + column);
  }

  const Arguments& arguments_;
  const CrossEntropyArguments& slots_;
  RowIndex row_;
  PackedRow packed_;
  Element* entries_;
};

}  // namespace kiln::device
