// The caches of a runtime, over a compiler and a device that do what a test tells them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codegen/ops/cross_entropy/problem.h"
#include "runtime/core/executor.h"

namespace kiln::test {

using Problem = codegen::CrossEntropyProblem;

// One kernel a call, and no cluster.
inline Problem small_problem(int classes = 64) {
  return Problem{.classes = classes, .reduction = codegen::Reduction::kNone}.canonical();
}

// An operator that no tuning changes. Its one kernel takes the largest cluster that it may, and
// depends on the number of multiprocessors.
struct ToyProblem {
  static constexpr std::string_view kOperator = "toy";

  bool aligned = true;

  template <class Self, class Visit>
  static void fields(Self& self, Visit&& visit) {
    visit("aligned", self.aligned, "");
  }

  ToyProblem canonical() const { return *this; }
  static ToyProblem fallback() { return {.aligned = false}; }
  codegen::Plan plan(const codegen::DeviceProfile& profile, const codegen::Settings& config) const;
};

struct Machine {
  codegen::DeviceProfile profile = codegen::profile_for_arch("sm_90a");
  int largest_cluster = 16;  // That the device really accepts.
  std::string flags = {};
  std::string compiler = "fake-1.0";
  std::string rejected_compiler = {};  // The device refuses its binaries.
  std::size_t padding_bytes = 0;       // Makes binaries larger.
  std::function<void(const std::string& source)> on_compile = [](const std::string&) {};
};

// The test fails if the device is ever given a binary that is not the one it asked for.
class Rig {
 public:
  explicit Rig(runtime::Options options = {}, Machine machine = {});
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  template <class Posed>
  const runtime::LoadedPlan& call(const Posed& problem) {
    return executor_.plan_for(problem);
  }

  // Nothing if the call succeeds.
  template <class Posed>
  std::optional<runtime::Error> error_of(const Posed& problem) try {
    call(problem);
    return std::nullopt;
  } catch (const runtime::Error& error) {
    return error;
  }

  template <class Posed>
  kiln_status status_of(const Posed& problem) {
    const std::optional<runtime::Error> error = error_of(problem);
    return error ? error->status() : KILN_OK;
  }

  // For this machine's profile.
  template <class Posed>
  void prewarm(const Posed& problem) {
    prebuild(codegen::AnyProblem(problem));
  }

  runtime::Services& services() { return services_; }
  kiln_counters counters() const { return services_.counters.snapshot(); }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void prebuild(const codegen::AnyProblem& problem);

  std::vector<std::string> warnings_;
  runtime::Services services_;
  runtime::Executor executor_;
};

}  // namespace kiln::test
