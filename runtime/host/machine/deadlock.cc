#include "runtime/host/machine/deadlock.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

namespace kiln::runtime::host {
namespace {

// Threads that wait in the same call.
struct Group {
  const Thread* first;
  int size = 0;
};

std::vector<Group> group_by_site(const Cluster& cluster) {
  std::vector<Group> groups;
  for (const Thread& thread : cluster.threads) {
    if (thread.has_exited) continue;
    auto group = std::ranges::find(groups, thread.site, [](Group g) { return g.first->site; });
    if (group == groups.end()) group = groups.insert(group, {&thread});
    ++group->size;
  }
  return groups;
}

}  // namespace

void report_deadlock(const Cluster& cluster) {
  const std::vector<Group> groups = group_by_site(cluster);
  const auto split = std::ranges::find_if(
      cluster.warps, [](const Warp& warp) { return warp.meeting.barrier.arrived() > 0; });
  const bool diverged = split != cluster.warps.end();

  std::string report = diverged ? "deadlock in a divergent warp:" : "deadlock:";
  for (const auto& [first, size] : groups) {
    report +=
        fmt::format("\n  thread {} of block {}{} waits until {}, in {}", first->identity.thread,
                    first->block->index, size > 1 ? fmt::format(", with {} more,", size - 1) : "",
                    first->wait.condition, first->site);
  }
  cluster.fail(diverged ? *split->meeting.first : *groups.front().first, report);
}

}  // namespace kiln::runtime::host
