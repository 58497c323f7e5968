#include <fmt/format.h>

#include <functional>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/nvrtc_compiler.h"
#include "runtime/ops/registry.h"
#include "runtime/prewarm/profiles.h"
#include "tools/cli/commands.h"
#include "tools/cli/common.h"

namespace kiln::cli {
namespace {

using Json = nlohmann::ordered_json;

// What is missing from a machine is information, not a failure.
Json or_why_not(const std::function<Json()>& probe) {
  try {
    return probe();
  } catch (const runtime::Error& error) {
    return fmt::format("unavailable: {}", error.what());
  }
}

Json describe_device(runtime::Runtime& runtime, DLDevice id) {
  return or_why_not([&] {
    const runtime::Device& device = runtime.executor(id, nullptr).device();
    return fmt::format("{}; {}", device.name(), codegen::join(codegen::describe(device.profile())));
  });
}

// What `kiln prewarm --gpu` reads.
Json profiles_of_gpus(runtime::Runtime& runtime, int gpus) {
  Json profiles = Json::array();
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    const Json profile = or_why_not([&] {
      const runtime::Device& device = runtime.executor({kDLCUDA, ordinal}, nullptr).device();
      return Json::parse(runtime::encode_profile(device.name(), device.profile()));
    });
    if (profile.is_object()) profiles.push_back(profile);
  }
  return profiles;
}

}  // namespace

void info(bool json) {
  runtime::Runtime runtime(command_options());
  Json facts = {{"version", kiln_version()},
                {"nvrtc", or_why_not(runtime::NvrtcCompiler::describe)}};
  int gpus = 0;
  facts["driver"] = or_why_not([&] {
    const runtime::Driver& driver = runtime::Driver::get();
    int version = 0;
    driver.check(driver.cuDriverGetVersion(&version), "query the driver");
    driver.check(driver.cuDeviceGetCount(&gpus), "count the GPUs");
    return "CUDA " + runtime::text_of_cuda_version(version);
  });
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    facts[device_name({kDLCUDA, ordinal})] = describe_device(runtime, {kDLCUDA, ordinal});
  }
  facts["host"] = describe_device(runtime, {kDLCPU, 0});
  facts["cache_dir"] = runtime.options().cache_dir.string();
  for (const auto& layer : runtime.options().cache_path)
    facts["cache_path"].push_back(layer.string());
  for (const runtime::Operator* op : runtime::listed_operators())
    facts["operators"].push_back(op->name());

  if (json) {
    Json report = report_with(runtime.counters());
    report.update(facts);
    report["gpus"] = profiles_of_gpus(runtime, gpus);
    return print(report);
  }
  for (const auto& fact : facts.items()) {
    const Json values = fact.value().is_array() ? fact.value() : Json::array({fact.value()});
    fmt::print("{:<10} {}\n", fact.key(), fmt::join(values.get<std::vector<std::string>>(), ", "));
  }
}

}  // namespace kiln::cli
