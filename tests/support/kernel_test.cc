#include "tests/support/kernel_test.h"

#include <fmt/format.h>

#include "runtime/api/boundary.h"
#include "runtime/support/parallel.h"

namespace kiln::test {

Runtime make_runtime(const codegen::Settings& config) {
  runtime::Options options = runtime::Options::resolve({});
  options.config = config;
  if (const auto gemm = options.config.extract("gemm"))
    codegen::parse("gemm", gemm.mapped(), options.gemm);
  options.thread_order_seed = 1;
  return Runtime(new kiln_runtime(options));
}

runtime::Executor& executor() {
  // Never destroyed, as the driver may have shut down by the time that statics are.
  static auto* const runtime = new Runtime(make_runtime());
  return runtime->handle()->executor(device_id(), nullptr);
}

void KernelTest::SetUp() {
  try {
    executor();
  } catch (const runtime::Error& error) {
    if (!on_gpu() || error.status() != KILN_UNAVAILABLE) throw;
    GTEST_SKIP() << error.what();
  }
}

std::pair<codegen::Settings, codegen::Settings> split_config(const codegen::Settings& settings) {
  constexpr std::string_view kPrefix = "config.";
  codegen::Settings own;
  codegen::Settings config;
  for (const auto& [name, value] : settings)
    (name.starts_with(kPrefix) ? config[name.substr(kPrefix.size())] : own[name]) = value;
  return {own, config};
}

void check_each(std::span<const codegen::Settings> cases,
                const std::function<void(const codegen::Settings&, Runtime&)>& check) {
  ASSERT_FALSE(cases.empty());
  runtime::parallel_for(cases.size(), 0, [&](std::size_t i) {
    std::string text;
    for (const auto& [name, value] : cases[i]) text += fmt::format("{}={} ", name, value);
    SCOPED_TRACE(text);
    const auto parts = split_config(cases[i]);
    Runtime runtime = make_runtime(parts.second);
    EXPECT_NO_THROW(check(parts.first, runtime));
  });
}

}  // namespace kiln::test
