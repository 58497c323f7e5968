#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace kiln::runtime {

// Runs named jobs in the background. It has threads only while it has work.
class JobQueue {
 public:
  // A queue made on the main thread also stops when that thread calls exit(), before the statics
  // of the libraries that its jobs use are destroyed.
  static std::shared_ptr<JobQueue> create();

  JobQueue() = default;
  JobQueue(const JobQueue&) = delete;
  JobQueue& operator=(const JobQueue&) = delete;
  ~JobQueue() { stop(); }

  // Does nothing if a job of this name is unfinished. If the last one threw, this rethrows that
  // instead, once.
  void start(const std::string& name, std::function<void()> work);

  bool is_unfinished(const std::string& name) const;

  // Returns when no job is unfinished and no thread is left.
  void wait();

  // Waits for the jobs that are running, and drops all others from now on.
  void stop();

 private:
  struct Job {
    std::string name;
    std::function<void()> work;
  };

  void drain();
  void run(const Job& job);

  mutable std::mutex mutex_;
  std::condition_variable drained_;
  std::vector<Job> waiting_;
  std::set<std::string> unfinished_;
  std::map<std::string, std::exception_ptr> failures_;
  bool draining_ = false;
  std::atomic<bool> stopped_ = false;
  std::thread worker_;
};

}  // namespace kiln::runtime
