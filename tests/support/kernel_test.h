#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "codegen/fields.h"
#include "kiln.hpp"
#include "runtime/core/executor.h"
#include "tests/support/combinations.h"
#include "tests/support/device_id.h"

namespace kiln::test {

// A runtime of the public API whose planner's choices are overridden by `config`, which may set
// "gemm" too. On the host it shuffles the order of threads.
Runtime make_runtime(const codegen::Settings& config = {});

// For memory, and for kernels that belong to no operator. It lasts as long as the program.
runtime::Executor& executor();

inline bool on_gpu() { return device_id().device_type == kDLCUDA; }

// For a sweep whose pairs take minutes on the host target, where only `.ci/run --full` has them.
inline Cover cover_of_long_sweep() {
  return on_gpu() || std::getenv("KILN_TEST_FULL") != nullptr ? Cover::kPairs : Cover::kValues;
}

// Skips its cases if they need a GPU and there is none.
class KernelTest : public testing::Test {
 protected:
  void SetUp() override;
};

// A case's own settings, and those that override the planner, without their "config." prefix.
std::pair<codegen::Settings, codegen::Settings> split_config(const codegen::Settings& settings);

// Checks the cases on all cores, as each spends most of its time compiling. Each gets its own
// settings and a runtime with its overrides. A failure names its case.
void check_each(std::span<const codegen::Settings> cases,
                const std::function<void(const codegen::Settings&, Runtime&)>& check);

}  // namespace kiln::test
