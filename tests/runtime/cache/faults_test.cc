// Faults that caches meet in production. None may fail a call.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <list>

#include "tests/runtime/cache/cache_test.h"
#include "tests/support/processes.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class CacheFaults : public CacheTest {
 protected:
  runtime::Options patient(std::chrono::milliseconds patience = 1h) const {
    runtime::Options options = writable();
    options.lock_patience = patience;
    return options;
  }

  // Starts to compile the small problem, and never finishes.
  void build_for_ever() const {
    Rig(patient(), {.on_compile =
                        [&](const std::string&) {
                          write("compiling", "");
                          while (true) pause();
                        }})
        .call(small_problem());
  }

  void wait_for(const std::string& name) const {
    wait_until([&] { return fs::exists(path(name)); });
  }

  static void expect_memory_only(const runtime::Options& options, const std::string& reason) {
    Rig rig(options);
    for (const int classes : {64, 128, 64}) rig.call(small_problem(classes));
    EXPECT_EQ(rig.counters().compiled, 2);
    EXPECT_THAT(rig.warnings(), ElementsAre(AllOf(HasSubstr("memory only"), HasSubstr(reason))));
  }
};

TEST_F(CacheFaults, EightWorkersCompileOnceAndReadNoPartialFile) {
  constexpr int kWorkers = 8;
  std::list<Child> workers;
  for (int worker = 0; worker < kWorkers; ++worker) {
    workers.emplace_back([&] {
      Rig rig(patient(), {.padding_bytes = 8 << 20, .on_compile = [&](const std::string&) {
                            write(fmt::format("compiled/{}", worker), "");
                            for (int other = 0; other < kWorkers; ++other)
                              wait_for(fmt::format("started/{}", other));
                          }});
      write(fmt::format("started/{}", worker), "");
      rig.call(small_problem());
      EXPECT_EQ(rig.counters().cache_faults, 0);
      EXPECT_EQ(rig.counters().compiled + rig.counters().disk_hits, 1);
    });
  }
  for (Child& worker : workers) EXPECT_TRUE(worker.succeeds());
  EXPECT_EQ(std::distance(fs::directory_iterator(path("compiled")), {}), 1);
  EXPECT_EQ(entries().size(), 1);
}

TEST_F(CacheFaults, TheNextBuilderProceedsWhenTheLockHolderIsKilled) {
  Child holder([&] { build_for_ever(); });
  wait_for("compiling");
  Child next([&] {
    Rig rig(patient());  // So only the holder's death can let it through.
    write("waiting", "");
    rig.call(small_problem());
    EXPECT_EQ(rig.counters().compiled, 1);
    EXPECT_EQ(rig.counters().cache_faults, 0);
  });
  wait_for("waiting");
  EXPECT_THAT(entries(), testing::IsEmpty());
  holder.kill();
  EXPECT_TRUE(next.succeeds());
}

TEST_F(CacheFaults, AHungLockIsWaitedForOnceAndHoldsUpNoOtherKernel) {
  const Child holder([&] { build_for_ever(); });
  wait_for("compiling");
  EXPECT_TRUE(Child([&] {
                Rig(patient()).call(small_problem(128));
                Rig rig(patient(20ms));
                rig.call(small_problem());
                rig.call(small_problem(256));
                EXPECT_EQ(rig.counters().compiled, 2);
                EXPECT_EQ(rig.counters().cache_faults, 1);
                EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr("without locks")));
              }).succeeds());
  EXPECT_EQ(entries().size(), 3);
}

TEST_F(CacheFaults, WithoutLocksKernelsAreStillPublished) {
  fs::create_directories(runtime::CacheDirectory(path("cache")).lock_file());
  Rig rig(patient());
  rig.call(small_problem());
  EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr("without locks")));
  EXPECT_EQ(Rig(read_only()).status_of(small_problem()), KILN_OK);
}

TEST_F(CacheFaults, AKilledWriterLeavesNothing) {
  fs::create_directory(path("folder"));
  try {
    const runtime::FileDescriptor unnamed(path("folder"), O_TMPFILE | O_WRONLY);
  } catch (const std::system_error& error) {
    GTEST_SKIP() << "this file system has no unnamed files: " << error.what();
  }
  Child writer([&] {
    runtime::AtomicFile file(path("folder/file"));
    file.write("half");
    write("written", "");
    while (true) pause();
  });
  wait_for("written");
  writer.kill();
  EXPECT_TRUE(fs::is_empty(path("folder")));
}

TEST_F(CacheFaults, ADamagedEntryIsCountedAndRebuilt) {
  Rig(writable()).call(small_problem(128));
  const std::string another_kernel = read(entries().at(0));
  fs::remove_all(path("cache"));
  Rig(writable()).call(small_problem());
  const fs::path entry = entries().at(0);
  const std::string sound = read(entry);
  std::string altered = sound;
  altered[altered.size() - 9] ^= 1;

  for (const std::string& damaged :
       {std::string(), sound.substr(0, sound.size() - 1), altered, another_kernel}) {
    write(entry, damaged);
    Rig rig(writable());
    rig.call(small_problem());
    EXPECT_EQ(rig.counters().cache_faults, 1);
    EXPECT_EQ(rig.counters().misses, 1);
    EXPECT_EQ(rig.counters().compiled, 1);
    EXPECT_EQ(read(entry), sound);
  }
}

TEST_F(CacheFaults, APipeOrAFolderInAnEntrysPlaceIsAMiss) {
  Rig(writable()).call(small_problem());
  const fs::path entry = entries().at(0);
  for (const bool pipe : {true, false}) {
    fs::remove(entry);
    ASSERT_EQ(pipe ? mkfifo(entry.c_str(), 0644) : mkdir(entry.c_str(), 0755), 0);
    Rig rig(writable());
    rig.call(small_problem());
    EXPECT_EQ(rig.counters().compiled, 1);
    EXPECT_GE(rig.counters().cache_faults, 1);
  }
}

TEST_F(CacheFaults, AnotherArchitectureOrFlagIsAnotherKey) {
  for (const Machine& machine : {Machine{}, Machine{.profile = codegen::profile_for_arch("sm_80")},
                                 Machine{.flags = "--fmad=true"}}) {
    Rig rig(writable(), machine);
    rig.call(small_problem());
    EXPECT_EQ(rig.counters().compiled, 1);
  }
  EXPECT_EQ(entries().size(), 3);
}

TEST_F(CacheFaults, ABinaryFromANewerCompilerIsAMiss) {
  Rig(writable(), {.compiler = "fake-2.0"}).call(small_problem());
  const Machine old_driver = {.rejected_compiler = "fake-2.0"};
  EXPECT_EQ(Rig(read_only(), old_driver).status_of(small_problem()), KILN_NOT_CACHED);

  Rig rig(writable(), old_driver);
  rig.call(small_problem());
  EXPECT_EQ(rig.counters().cache_faults, 1);
  EXPECT_EQ(rig.counters().compiled, 1);

  // Both variants stay, so a fleet with both drivers can share the directory.
  EXPECT_EQ(entries().size(), 2);
  EXPECT_EQ(Rig(read_only(), old_driver).status_of(small_problem()), KILN_OK);
}

TEST_F(CacheFaults, ACompilerNewerThanTheDriverIsAnError) {
  Rig rig(writable(), {.rejected_compiler = "fake-1.0"});
  EXPECT_EQ(rig.status_of(small_problem()), KILN_DEVICE_ERROR);
  EXPECT_EQ(rig.status_of(small_problem()), KILN_DEVICE_ERROR);
  EXPECT_EQ(rig.counters().compiled, 1);
}

TEST_F(CacheFaults, AnUnwritableHomeRunsFromMemory) {
  write("home", "");  // A file, as root could write to any folder.
  expect_memory_only({.cache_dir = path("home/.cache/kiln")}, "Not a directory");
}

TEST_F(CacheFaults, AMissingHomeRunsFromMemory) {
  EXPECT_TRUE(Child([] {
                clearenv();
                expect_memory_only(runtime::Options::resolve({}), "HOME");
              }).succeeds());
}

TEST_F(CacheFaults, AFullDiskRunsFromMemory) {
  EXPECT_TRUE(Child([&] {
                std::signal(SIGXFSZ, SIG_IGN);
                const rlimit few_bytes = {100, 100};
                ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &few_bytes), 0);
                expect_memory_only(writable(), "cannot write");
                EXPECT_THROW(Rig(writable()).prewarm(small_problem()), std::system_error);
              }).succeeds());
  EXPECT_THAT(entries(), testing::IsEmpty());
}

}  // namespace
}  // namespace kiln::test
