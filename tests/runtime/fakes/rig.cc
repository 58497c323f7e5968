#include "tests/runtime/fakes/rig.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <memory>
#include <utility>

#include "codegen/candidates.h"

namespace kiln::test {
namespace {

using namespace runtime;

class IdleKernel : public Kernel {
  void launch(Grid, const void*, Stream, bool) const override {}
};

// It has no memory, which no plan needs until it is launched.
class FakeDevice : public Device, Compiler {
 public:
  explicit FakeDevice(Machine machine) : machine_(std::move(machine)) {}

 private:
  std::string identity() const override { return machine_.profile.arch + machine_.flags; }

  Compiled compile(const std::string& source, const codegen::SourceFiles*) const override {
    machine_.on_compile(source);
    return {machine_.compiler + std::string(machine_.padding_bytes, ' ') + identity() + source,
            machine_.compiler, ""};
  }

  std::unique_ptr<Kernel> load(const codegen::KernelSpec& spec, std::string_view binary) override {
    EXPECT_TRUE(binary.ends_with(identity() + emit_source(spec)));
    if (!machine_.rejected_compiler.empty() && binary.starts_with(machine_.rejected_compiler))
      throw BinaryRejected("the driver is too old");
    if (spec.cluster > machine_.largest_cluster)
      throw ClusterRefused(spec.cluster, "the cluster is refused");
    return std::make_unique<IdleKernel>();
  }

  DLDevice id() const override { return {kDLCUDA, 0}; }
  std::string name() const override { return "fake"; }
  const codegen::DeviceProfile& profile() const override { return machine_.profile; }
  const Compiler& compiler() const override { return *this; }
  const OpenedBlas& open_blas() override { throw std::logic_error("no operator here has a GEMM"); }
  device::Fault* fault_word() override { return nullptr; }
  void* acquire_scratch(std::size_t, Stream) override { return nullptr; }
  void release_scratch(void*, Stream) noexcept override {}
  Buffer allocate(std::size_t) override { return nullptr; }
  void copy(void*, const void*, std::size_t, Stream) override {}
  void zero(void*, std::size_t, Stream) override {}
  void synchronize(Stream) override {}

  Machine machine_;
};

Options warning_into(std::vector<std::string>& warnings, Options options) {
  options.log_level = "warn";
  options.log = [&warnings](kiln_log_level, const char* text) { warnings.emplace_back(text); };
  return options;
}

}  // namespace

codegen::Plan ToyProblem::plan(const codegen::DeviceProfile& profile,
                               const codegen::Settings& config) const {
  const std::string choices =
      fmt::format("aligned={} cluster={} multiprocessors={} tuned={}", aligned, profile.max_cluster,
                  profile.multiprocessors, !config.empty());
  const codegen::KernelSpec kernel = {
      .entry_point = "toy", .header = "", .instance = choices, .cluster = profile.max_cluster};
  return {.launches = {{.kernel = kernel}}, .config = {}};
}

Rig::Rig(Options options, Machine machine)
    : services_(warning_into(warnings_, std::move(options))),
      executor_(std::make_unique<FakeDevice>(std::move(machine)), services_) {}

Rig::~Rig() {
  if (services_.background) services_.background->stop();
}

void Rig::prebuild(const codegen::AnyProblem& problem) {
  const Device& device = executor_.device();
  for (const codegen::Candidate& candidate :
       codegen::candidates_to_prewarm(problem, device.profile(), services_.options.config)) {
    for (const codegen::Launch& launch : candidate.plan().launches) {
      services_.store.prebuild({launch.kernel, device.compiler(), device.profile().arch});
    }
  }
}

}  // namespace kiln::test
