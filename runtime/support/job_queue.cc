#include "runtime/support/job_queue.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "runtime/support/parallel.h"

namespace kiln::runtime {
namespace {

// Enough for the kernels of one plan, and few enough to leave a server its cores.
constexpr unsigned kThreads = 4;

// exit() destroys its thread's variables before any static.
struct StopAtExit {
  std::vector<std::weak_ptr<JobQueue>> queues;

  ~StopAtExit() {
    for (const std::weak_ptr<JobQueue>& queue : queues) {
      if (const auto alive = queue.lock()) alive->stop();
    }
  }
};

}  // namespace

std::shared_ptr<JobQueue> JobQueue::create() {
  auto queue = std::make_shared<JobQueue>();
  if (syscall(SYS_gettid) == getpid()) {
    thread_local StopAtExit at_exit;
    std::erase_if(at_exit.queues, [](const auto& other) { return other.expired(); });
    at_exit.queues.emplace_back(queue);
  }
  return queue;
}

void JobQueue::start(const std::string& name, std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (const auto failure = failures_.extract(name)) std::rethrow_exception(failure.mapped());
  if (stopped_ || unfinished_.contains(name)) return;
  if (!draining_) {
    if (worker_.joinable()) worker_.join();
    worker_ = std::thread([this] { drain(); });
    draining_ = true;
  }
  waiting_.push_back({name, std::move(work)});
  unfinished_.insert(name);
}

bool JobQueue::is_unfinished(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  return unfinished_.contains(name);
}

void JobQueue::wait() {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return !draining_; });
  if (worker_.joinable()) worker_.join();
}

void JobQueue::stop() {
  stopped_ = true;
  wait();
}

void JobQueue::drain() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    const std::vector<Job> batch = std::exchange(waiting_, {});
    lock.unlock();
    parallel_for(batch.size(), kThreads, [&](std::size_t i) { run(batch[i]); });
    lock.lock();
  }
  draining_ = false;
  drained_.notify_all();
}

void JobQueue::run(const Job& job) {
  std::exception_ptr failure;
  try {
    if (!stopped_) job.work();
  } catch (...) {
    failure = std::current_exception();
  }
  const std::scoped_lock lock(mutex_);
  unfinished_.erase(job.name);
  if (failure) failures_[job.name] = std::move(failure);
}

}  // namespace kiln::runtime
