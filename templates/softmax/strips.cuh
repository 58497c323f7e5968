// A search for a row's large elements that reads little of it. An earlier pass has cut the row into
// *strips* and noted each one's maximum, so only those that reach a threshold are read again.
// Each kind of row has a type with:
//
//   count()              the number of strips
//   max(strip)           its largest element
//   chunks()             the most chunks in a strip
//   load(strip, chunk)   that Chunk, which may be absent
//   visit_rest(visit)    optionally: visits this thread's chunks that are in no strip
#pragma once

#include "templates/common/thread_group.cuh"
#include "templates/softmax/chunk.cuh"

namespace kiln::device {

template <int kCapacity>
struct ReachingStrips {
  u16 offsets[kCapacity];
  u32 count;
};

// Calls visit(chunk) for each chunk of the strips that reach `threshold`, on some thread and in no
// fixed order. A group's threads in one block call it together, and it ends with their barrier.
template <class ThreadGroup, class Strips, class Visit>
KILN_DEVICE void search_strips(const Strips& strips, float threshold, Visit visit) {
  constexpr int kMembers = ThreadGroup::kLocalSize;
  constexpr int kRound = min(8 * kMembers, 2048);
  constexpr int kInFlight = 4;
  auto& reaching = ThreadGroup::template local<ReachingStrips<kRound>>();
  const int member = ThreadGroup::local_member();
  const auto visit_if_present = [&](const auto& chunk) {
    if (chunk.present) visit(chunk);
  };
  if constexpr (requires { strips.visit_rest(visit_if_present); })
    strips.visit_rest(visit_if_present);
#pragma unroll 1
  for (int first = 0; first == 0 || first < strips.count(); first += kRound) {
    if (member == 0) reaching.count = 0;
    ThreadGroup::sync_locally();
#pragma unroll 1
    for (int i = member; i < min(kRound, strips.count() - first); i += kMembers) {
      if (!(strips.max(first + i) < threshold))
        reaching.offsets[count_relaxed(&reaching.count)] = i;
    }
    ThreadGroup::sync_locally();
    const u32 chunks = strips.chunks();
    const u32 places = reaching.count * chunks;
#pragma unroll 1
    for (u32 place = member; place < places; place += kInFlight * kMembers) {
      decltype(strips.load(0, 0)) batch[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const u32 own = min(place + i * kMembers, places - 1);
        batch[i] = strips.load(first + reaching.offsets[own / chunks], own % chunks);
        batch[i].present &= own == place + i * kMembers;
      }
      // Moving them up costs less than four copies of the visit would.
#pragma unroll 1
      for (int i = 0; i < kInFlight; ++i) {
        visit_if_present(batch[0]);
#pragma unroll
        for (int j = 1; j < kInFlight; ++j) batch[j - 1] = batch[j];
      }
    }
    ThreadGroup::sync_locally();  // The list may be refilled.
  }
}

}  // namespace kiln::device
