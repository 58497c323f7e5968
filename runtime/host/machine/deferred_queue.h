#pragma once

#include <cstddef>
#include <vector>

#include "templates/host/port.h"

namespace kiln::runtime::host {

// One thread's asynchronous operations of one kind, in the groups that it committed.
class DeferredQueue {
 public:
  void push(const device::host::Operation& operation) { entries_.push_back({operation, groups_}); }
  void commit() { ++groups_; }

  // Removes the oldest committed operation, unless it is in one of the newest `pending_groups`.
  bool take_due(int pending_groups, device::host::Operation& operation) {
    if (taken_ < entries_.size() && entries_[taken_].group < groups_ - pending_groups) {
      operation = entries_[taken_++].operation;
      return true;
    }
    entries_.erase(entries_.begin(), entries_.begin() + static_cast<std::ptrdiff_t>(taken_));
    taken_ = 0;
    return false;
  }

  void clear() {
    entries_.clear();
    taken_ = 0;
  }

 private:
  struct Entry {
    device::host::Operation operation;
    device::i64 group;
  };

  // Not a deque, which would allocate for each of the many threads that defer nothing.
  std::vector<Entry> entries_;
  std::size_t taken_ = 0;
  device::i64 groups_ = 0;
};

}  // namespace kiln::runtime::host
