#pragma once

#include <cstdint>

namespace kiln::runtime::host {

// Counts arrivals. A phase ends when every member that is left has arrived.
class Barrier {
 public:
  using Phase = std::uint64_t;

  explicit Barrier(int members = 0) : members_(members) {}

  int members() const { return members_; }
  int arrived() const { return arrived_; }
  Phase phase() const { return phase_; }
  bool has_ended(Phase phase) const { return phase != phase_; }

  // Returns the phase that the arrival counts for.
  Phase arrive() {
    const Phase phase = phase_;
    ++arrived_;
    end_phase_if_full();
    return phase;
  }

  void leave(bool has_arrived = false) {
    --members_;
    if (has_arrived) --arrived_;
    end_phase_if_full();
  }

 private:
  void end_phase_if_full() {
    if (arrived_ < members_) return;
    arrived_ = 0;
    ++phase_;
  }

  int members_;
  int arrived_ = 0;
  Phase phase_ = 0;
};

}  // namespace kiln::runtime::host
