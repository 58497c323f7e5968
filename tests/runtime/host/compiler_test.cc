#include <gtest/gtest.h>

#include <filesystem>

#include "runtime/core/runtime.h"
#include "runtime/support/digest.h"
#include "tests/runtime/host/small_kernel.h"

namespace kiln::test {
namespace {

// Also checks that nothing is printed.
std::string compile_error(std::string_view body) {
  testing::internal::CaptureStderr();
  std::string error = error_of(KILN_COMPILE_FAILED, [&] { SmallKernel{body}; });
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  return error;
}

TEST(HostCompiler, AnErrorComesWithItsPlace) {
  EXPECT_THAT(compile_error("mine = missing;"), says("kernel.cu:1:8", "undeclared identifier"));
}

TEST(HostCompiler, RejectsInlineAssembly) {
  EXPECT_THAT(compile_error(R"(asm volatile("bar.sync 0;");)"),
              says("kernel.cu:1", "inline assembly"));
}

TEST(HostCompiler, RejectsAFrameTooLargeForAGpu) {
  EXPECT_THAT(compile_error("volatile char frame[600000]; mine = frame[t];"),
              says("stack frame size", "exceeds limit"));
}

TEST(HostCompiler, SeesNoFileOfTheMachine) {
  const std::string file = std::filesystem::canonical("/proc/self/exe");
  EXPECT_THAT(compile_error("#include \"" + file + "\""), says("file not found"));
}

TEST(HostCompiler, ALoadIsNotCarriedAcrossABarrier) {
  const SmallKernel kernel(R"(
    const auto read_twice = [](const u32* __restrict__ from, u32* __restrict__ to, int t) {
      const u32 before = *from;
      sync_block();
      if (t == 63) *const_cast<u32*>(to - 63) = 5;
      sync_block();
      if (t == 1) *to = *from - before;
    };
    read_twice(words, &mine, t);)");
  EXPECT_EQ(kernel.run()[1], 5);
}

TEST(HostCompiler, ADamagedObjectIsRejected) {
  const SmallKernel kernel("mine = 1;");
  const std::string& binary = kernel.binary();
  runtime::HostDevice device;
  std::vector<std::string> damaged = {"", "short", binary.substr(0, binary.size() - 1)};
  for (std::size_t i = 0; i < binary.size(); i += 37) damaged.emplace_back(binary)[i] ^= 1;
  for (const std::string& bytes : damaged) {
    EXPECT_THROW(device.load(kernel.spec(), bytes), runtime::BinaryRejected);
  }
}

TEST(HostCompiler, AnObjectFromAnotherCompilerIsRejected) {
  const SmallKernel kernel("mine = 1;");
  const runtime::HostCompiler compiler;
  const std::string object(compiler.object_in(kernel.binary()));
  const auto load_as_from = [&](const std::string& identity) {
    return runtime::HostDevice().load(kernel.spec(),
                                      object + runtime::Digest::of({identity, object}).hex());
  };
  EXPECT_NE(load_as_from(compiler.identity()), nullptr);
  EXPECT_THROW(load_as_from(compiler.identity() + " +another-feature"), runtime::BinaryRejected);
}

TEST(HostCompiler, AMissingSymbolIsNamedAndNotPrinted) {
  const SmallKernel calls_missing("u32 nowhere_defined(); mine = nowhere_defined();");
  const SmallKernel valid("");
  codegen::KernelSpec renamed = valid.spec();
  renamed.entry_point = "another_name";
  testing::internal::CaptureStderr();
  EXPECT_THAT(calls_missing.error(), says("cannot link small", "nowhere_defined"));
  EXPECT_THROW(runtime::HostDevice().load(renamed, valid.binary()), runtime::BinaryRejected);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(HostCompiler, TheIdentityNamesWhatShapesTheCode) {
  EXPECT_THAT(runtime::HostCompiler().identity(),
              says("kiln_jit_v", "llvm-19.", "-target-cpu", "+sse2", "-ffp-contract=off", "sroa"));
}

TEST(HostCompiler, ASecondRuntimeFindsTheObjectOnDisk) {
  const codegen::KernelSpec spec{
      .entry_point = "empty", .header = "measure/kernels.cuh", .instance = "Empty", .threads = 32};
  const std::filesystem::path cache = testing::TempDir() + "/host_cache";
  std::filesystem::remove_all(cache);
  for (const int compiled : {1, 0}) {
    runtime::Runtime runtime({.cache_dir = cache});
    const char arguments = 0;
    runtime.executor({kDLCPU, 0}, nullptr).kernel_for(spec).launch(1, &arguments, nullptr, false);
    EXPECT_EQ(runtime.counters().compiled, compiled);
    EXPECT_EQ(runtime.counters().disk_hits, 1 - compiled);
  }
}

}  // namespace
}  // namespace kiln::test
