// Which NVRTC compiles, among fakes of any version.
#include <dlfcn.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <set>

#include "runtime/cache/cache_directory.h"
#include "tests/support/scratch.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

// As `kiln info --json` prints it.
constexpr const char* kOldMachine =
    R"(--gpu '{"version": "0.1.0", "driver": "CUDA 12.4", "gpus": [{"arch": "sm_90a"}]}')";

class ChoosingNvrtc : public testing::Test, protected Scratch {
 protected:
  // Returns the library's path.
  fs::path install(const std::string& version) const {
    const fs::path file = path(version) / ("lib/libnvrtc.so." + version.substr(0, 2));
    write(file, read(fakes_ / "fake_nvrtc.so"));
    return file;
  }

  std::string home(const std::string& version) const {
    return " CUDA_HOME=" + install(version).parent_path().parent_path().string();
  }

  // Puts these NVRTCs on the loader's path, with a driver.
  std::string machine(int driver, std::initializer_list<const char*> versions = {}) const {
    std::string folders = fakes_;
    for (const char* version : versions) folders += ":" + install(version).parent_path().string();
    return fmt::format("CUDA_HOME= FAKE_DRIVER_VERSION={} LD_LIBRARY_PATH={}", driver, folders);
  }

  Outcome prewarm(const std::string& target, const std::string& environment) const {
    return kiln(R"(prewarm '{"op": "scale", "dtype": "fp32"}' )" + target, environment);
  }

  // All that the cache then holds.
  std::set<std::string> variants_after(const std::string& target,
                                       const std::string& environment) const {
    const Outcome outcome = prewarm(target, environment);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    std::set<std::string> variants;
    for (const auto& file : runtime::CacheDirectory(path("cache")).files())
      variants.insert(file.path.stem());
    return variants;
  }

  std::string refusal(const std::string& target, const std::string& environment) const {
    const Outcome outcome = prewarm(target, environment);
    EXPECT_EQ(outcome.status, 1);
    return outcome.errors;
  }

 private:
  fs::path fakes_ = fs::absolute("tests/runtime/fakes");
};

TEST_F(ChoosingNvrtc, TheLatestThatTheDriverAcceptsIsTaken) {
  EXPECT_THAT(kiln("info", machine(13000, {"12.8", "13.1"})).out, HasSubstr("nvrtc      13.1"));
  EXPECT_THAT(kiln("info", machine(12040, {"12.8", "13.1"})).out, HasSubstr("nvrtc      12.8"));
  EXPECT_THAT(variants_after("--arch sm_90a", machine(12040, {"12.8"}) + home("13.1")),
              ElementsAre("nvrtc-12.8"));
}

TEST_F(ChoosingNvrtc, CudaHomeComesBeforeTheLoadersPath) {
  EXPECT_THAT(variants_after("--arch sm_90a", machine(13000, {"12.8", "13.1"}) + home("12.6")),
              ElementsAre("nvrtc-12.6"));
}

TEST_F(ChoosingNvrtc, OneThatIsTooOldIsAnErrorWithTheVersionNeeded) {
  EXPECT_THAT(refusal("--arch sm_90a", machine(13000) + home("12.0")),
              AllOf(HasSubstr("Kiln needs NVRTC 12.1"), HasSubstr("libnvrtc.so.12 is 12.0")));
  EXPECT_THAT(refusal("--arch sm_121", machine(13000) + home("12.6")),
              HasSubstr("sm_120 needs NVRTC 12.8"));
  EXPECT_THAT(refusal("--arch sm_110", machine(13000) + home("12.9")),
              HasSubstr("sm_110 needs NVRTC 13.0"));
  EXPECT_THAT(variants_after("--arch sm_103", machine(13000) + home("12.8")),
              ElementsAre("nvrtc-12.8"));
}

TEST_F(ChoosingNvrtc, OneThatIsTooOldGivesWayToTheProgramsOwn) {
  // A sanitizer wants to be the first library.
  const std::string loaded = " ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=libnvrtc.so.13";
  EXPECT_THAT(variants_after("--arch sm_90a", machine(13000, {"13.1"}) + home("12.0") + loaded),
              ElementsAre("nvrtc-13.1"));
}

TEST_F(ChoosingNvrtc, AProfilesDriverGetsCubinsThatItAcceptsWhateverIsCached) {
  const std::string both = machine(13000, {"12.8", "13.1"});
  EXPECT_THAT(variants_after("--arch sm_90a", both), ElementsAre("nvrtc-13.1"));
  EXPECT_THAT(variants_after(std::string("--arch sm_90a ") + kOldMachine, both),
              ElementsAre("nvrtc-12.8", "nvrtc-13.1"));
  EXPECT_THAT(prewarm(kOldMachine, both).out, HasSubstr("kernels: 0 compiled"));
}

TEST_F(ChoosingNvrtc, ALaterCubinIsNoHitForAnEarlierNvrtc) {
  EXPECT_THAT(variants_after("--arch sm_90a", machine(13000) + home("13.1")),
              ElementsAre("nvrtc-13.1"));
  EXPECT_THAT(variants_after("--arch sm_90a", machine(13000) + home("12.8")),
              ElementsAre("nvrtc-12.8", "nvrtc-13.1"));
}

TEST_F(ChoosingNvrtc, AProfilesDriverThatAcceptsNoneIsRefused) {
  if (dlopen("libnvrtc.so.12", RTLD_LAZY) != nullptr ||
      fs::exists("/usr/local/cuda/lib64/libnvrtc.so.12"))
    GTEST_SKIP() << "this machine has an NVRTC 12";
  for (const char* target : {kOldMachine, R"(--gpu '{"arch": "sm_80", "driver": 12.4}')"}) {
    EXPECT_THAT(refusal(target, machine(13000) + home("13.1")),
                HasSubstr("a driver for CUDA 12.4 accepts only NVRTC 12.x"));
  }
}

}  // namespace
}  // namespace kiln::test
