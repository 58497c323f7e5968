#include "tests/support/processes.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>

namespace kiln::test {
namespace {

// Failures go to standard error too, which is all that a death test passes on.
int exit_status_of(const std::function<void()>& body) {
  EXPECT_NO_THROW(body());
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) {
    const testing::TestPartResult& part = result.GetTestPartResult(i);
    std::fprintf(stderr, "line %d: %s\n", part.line_number(), part.message());
  }
  return result.Failed() ? 1 : 0;
}

}  // namespace

Child::Child(const std::function<void()>& body) {
  std::fflush(nullptr);
  id_ = fork();
  if (id_ < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
  if (id_ == 0) std::_Exit(exit_status_of(body));
}

bool Child::succeeds() {
  int status = -1;
  return id_ > 0 && waitpid(std::exchange(id_, 0), &status, 0) > 0 && status == 0;
}

void Child::kill() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  succeeds();
}

void in_new_process(const std::function<void()>& body) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(std::exit(exit_status_of(body)), testing::ExitedWithCode(0), "");
}

void wait_until(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(3);
  while (!holds()) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline) << "the awaited event never came";
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace kiln::test
