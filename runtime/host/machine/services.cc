#include "runtime/host/machine/services.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace kiln::runtime::host {
namespace {

using namespace device::host;
using device::kWarpSize;

class Services {
 public:
  Services(Cluster& cluster, Thread& thread) : cluster_(cluster), thread_(thread) {}

  Turn serve(const Fail& request) const {
    fail(fmt::runtime(request.cause), request.values[0], request.values[1], request.values[2]);
  }

  Turn serve(const Pause& request) const {
    thread_.wait = {.condition = request.condition, .on_other_clusters = request.on_other_clusters};
    return request.again ? Turn::kWasFruitless : Turn::kEnds;
  }

  Turn serve(Exchange& request) const {
    Warp& warp = *thread_.warp;
    if (const int lanes = warp.meeting.barrier.members(); lanes != kWarpSize) {
      fail("divergent warp: only {} of its lanes are left", lanes);
    }
    std::vector<std::byte>& values = warp.values[warp.meeting.barrier.phase() % 2];
    meet(warp.meeting, "warp", "its warp arrives");
    if (values.size() < kWarpSize * request.bytes) values.resize(kWarpSize * request.bytes);
    const std::size_t lane = &thread_ - warp.lanes.data();
    std::memcpy(&values[lane * request.bytes], request.value, request.bytes);
    request.all_values = values.data();
    return Turn::kEnds;
  }

  Turn serve(const SyncBlock&) const {
    meet(thread_.block->meeting, "barrier", "its block arrives");
    return Turn::kEnds;
  }

  Turn serve(const ClusterArrive&) const {
    if (thread_.cluster_arrival) fail("a second arrival at the cluster's barrier, with no wait");
    thread_.cluster_arrival = cluster_.barrier.arrive();
    return Turn::kContinues;
  }

  Turn serve(const ClusterWait&) const {
    if (!thread_.cluster_arrival) fail("a wait at the cluster's barrier, with no arrival");
    thread_.wait = {"its cluster arrives", &cluster_.barrier, *thread_.cluster_arrival};
    thread_.cluster_arrival.reset();
    ++thread_.cluster_waits;
    return Turn::kEnds;
  }

  Turn serve(StaticShared& request) const {
    request.address =
        cluster_.shared.static_array(rank(), request.name, request.bytes, request.alignment);
    if (request.address == nullptr) {
      fail("static shared memory exceeds {} bytes", SharedMemory::kMaxStaticBytes);
    }
    return Turn::kContinues;
  }

  Turn serve(const CheckShared& request) const {
    if (!cluster_.shared.holds(rank(), request.address, request.bytes)) {
      fail("shared memory overrun: the {} bytes at {} are in none of the block's arrays",
           request.bytes, request.address);
    }
    return Turn::kContinues;
  }

  Turn serve(const Access& request) const {
    static constexpr std::array kVerbs = {"reads", "writes", "updates"};
    const char* const verb = kVerbs[static_cast<std::size_t>(request.use)];
    const auto owner = std::ranges::find_if(cluster_.blocks, [&](const Block& block) {
      return cluster_.shared.holds(block.rank, request.address, request.bytes);
    });
    if (owner == cluster_.blocks.end())
      fail("out of bounds: it {} {} bytes that are in no tensor or shared array", verb,
           request.bytes);
    if (owner->has_exited())
      fail("remote shared memory of block {}, which has exited", owner->index);
    const Visit visit = {thread_.site,
                         request.use,
                         thread_.block->index,
                         thread_.identity.thread,
                         thread_.block->meeting.barrier.phase(),
                         thread_.warp->meeting.barrier.phase(),
                         thread_.cluster_waits + (thread_.cluster_arrival ? 1 : 0),
                         thread_.cluster_waits};
    if (const auto other = cluster_.races.note(visit, request.address, request.bytes)) {
      cluster_.fail(thread_,
                    fmt::format("race: it {} shared memory in {}. With no barrier between, "
                                "thread {} of block {} {} the same in {}",
                                verb, visit.site, other->thread, other->block,
                                kVerbs[static_cast<std::size_t>(other->use)], other->site));
    }
    return Turn::kContinues;
  }

  Turn serve(RemoteShared& request) const {
    serve(CheckShared{request.local, request.bytes});
    if (request.rank < 0 || request.rank >= cluster_.launch.cluster_blocks) {
      fail("there is no rank {} in a cluster of {}", request.rank, cluster_.launch.cluster_blocks);
    }
    const Block& owner = cluster_.blocks[request.rank];
    if (request.rank != rank() && thread_.cluster_waits == 0) {
      fail("remote shared memory of block {}, which no cluster_wait has shown to have started",
           owner.index);
    }
    if (owner.has_exited()) fail("remote shared memory of block {}, which has exited", owner.index);
    request.remote = cluster_.shared.translate(request.local, rank(), request.rank);
    return Turn::kContinues;
  }

  Turn serve(const Defer& request) const {
    if (request.queue == Queue::kBackground) {
      cluster_.background.push_back({*request.operation, &thread_, thread_.site});
    } else {
      own_queue(request.queue).push(*request.operation);
    }
    return Turn::kContinues;
  }

  Turn serve(const Commit& request) const {
    own_queue(request.queue).commit();
    return Turn::kContinues;
  }

  Turn serve(TakeDue& request) const {
    request.taken = own_queue(request.queue).take_due(request.pending_groups, *request.operation);
    return Turn::kContinues;
  }

 private:
  int rank() const { return thread_.block->rank; }

  DeferredQueue& own_queue(Queue queue) const {
    if (queue == Queue::kBackground) fail("work in the background has no groups");
    return thread_.queues[static_cast<std::size_t>(queue)];
  }

  void meet(Meeting& meeting, const char* kind, const char* condition) const {
    if (meeting.barrier.arrived() == 0) meeting.first = &thread_;
    if (const Thread& first = *meeting.first; first.site != thread_.site) {
      cluster_.fail(thread_, fmt::format("divergent {}: it is in {}, but thread {} is in {}", kind,
                                         thread_.site, first.identity.thread, first.site));
    }
    thread_.wait = {condition, &meeting.barrier, meeting.barrier.arrive()};
  }

  template <class... Values>
  [[noreturn]] void fail(fmt::format_string<const Values&...> cause,
                         const Values&... values) const {
    cluster_.fail(thread_, fmt::format("{}, in {}", fmt::format(cause, values...), thread_.site));
  }

  Cluster& cluster_;
  Thread& thread_;
};

}  // namespace

Turn serve(Cluster& cluster, Thread& thread, const Port& port) {
  thread.site = port.site;
  const Services services(cluster, thread);
  switch (port.service) {
    case Service::kFail:
      return services.serve(*static_cast<Fail*>(port.request));
    case Service::kPause:
      return services.serve(*static_cast<Pause*>(port.request));
    case Service::kExchange:
      return services.serve(*static_cast<Exchange*>(port.request));
    case Service::kSyncBlock:
      return services.serve(SyncBlock{});
    case Service::kClusterArrive:
      return services.serve(ClusterArrive{});
    case Service::kClusterWait:
      return services.serve(ClusterWait{});
    case Service::kStaticShared:
      return services.serve(*static_cast<StaticShared*>(port.request));
    case Service::kCheckShared:
      return services.serve(*static_cast<CheckShared*>(port.request));
    case Service::kRemoteShared:
      return services.serve(*static_cast<RemoteShared*>(port.request));
    case Service::kAccess:
      return services.serve(*static_cast<Access*>(port.request));
    case Service::kDefer:
      return services.serve(*static_cast<Defer*>(port.request));
    case Service::kCommit:
      return services.serve(*static_cast<Commit*>(port.request));
    case Service::kTakeDue:
      return services.serve(*static_cast<TakeDue*>(port.request));
  }
  cluster.fail(thread, "an unknown request");
}

void retire(Cluster& cluster, Thread& thread) {
  Meeting& warp = thread.warp->meeting;
  if (warp.barrier.arrived() > 0) {
    cluster.fail(thread, fmt::format("divergent warp: it has exited, but thread {} is in {}",
                                     warp.first->identity.thread, warp.first->site));
  }
  thread.has_exited = true;
  warp.barrier.leave();
  thread.block->meeting.barrier.leave();
  cluster.barrier.leave(/*has_arrived=*/thread.cluster_arrival == cluster.barrier.phase());
}

}  // namespace kiln::runtime::host
