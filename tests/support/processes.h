#pragma once

#include <sys/types.h>

#include <functional>

namespace kiln::test {

// A forked process. Expectations in its body decide whether it succeeds.
class Child {
 public:
  explicit Child(const std::function<void()>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  // Waits for its end.
  bool succeeds();

  // With SIGKILL.
  void kill();

 private:
  pid_t id_;
};

// Runs `body` in a new copy of this program, where no other test has opened a driver or a compiler.
// That copy first repeats whatever the test did before this call, and it ends with exit().
void in_new_process(const std::function<void()>& body);

// Fails the test if that takes minutes.
void wait_until(const std::function<bool()>& holds);

}  // namespace kiln::test
