// Where kernels are looked for, who may have put them there, and how long they stay.
#include <fmt/format.h>
#include <grp.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/cache/eviction.h"
#include "runtime/support/accounts.h"
#include "tests/runtime/cache/cache_test.h"
#include "tests/support/processes.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using runtime::CacheDirectory;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr uid_t kNobody = 65534;
constexpr uid_t kStranger = 1234;
constexpr gid_t kTeam = 4321;

bool become_nobody() {
  return setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 && setuid(kNobody) == 0;
}

using CacheLayers = CacheTest;

class TwoUsers : public CacheTest {
 protected:
  void SetUp() override {
    if (!Child([] { std::_Exit(become_nobody() ? 0 : 1); }).succeeds())
      GTEST_SKIP() << "only root can become another user";
    ASSERT_EQ(chmod(path("").c_str(), 0755), 0);
  }

  // The error of a server that trusts these accounts. Empty if the cache serves it.
  std::string refusal(const char* accounts = "") const {
    kiln_runtime_options given{};
    given.cache_trust = accounts;
    runtime::Options options = read_only();
    options.cache_trust = runtime::Options::resolve(given).cache_trust;
    const std::optional<runtime::Error> error = Rig(options).error_of(small_problem());
    return error ? error->what() : "";
  }
};

TEST_F(CacheLayers, ReadOnlyLayersComeFirstAndAreNeverWritten) {
  Rig({.cache_dir = path("first")}).call(small_problem(64));
  Rig({.cache_dir = path("second")}).call(small_problem(128));
  const auto written = fs::last_write_time(entries("first").at(0));

  Rig rig(
      {.cache_dir = path("cache"), .cache_path = {path("absent"), path("first"), path("second")}});
  for (const int classes : {64, 128, 256}) rig.call(small_problem(classes));
  EXPECT_EQ(rig.counters().disk_hits, 2);
  EXPECT_EQ(rig.counters().compiled, 1);
  for (const char* layer : {"first", "second", "cache"}) EXPECT_EQ(entries(layer).size(), 1);
  EXPECT_EQ(fs::last_write_time(entries("first").at(0)), written);
  EXPECT_FALSE(fs::exists(path("absent")));
}

TEST_F(CacheLayers, DamageInAReadOnlyLayerIsMendedInTheWritableOne) {
  Rig({.cache_dir = path("image")}).call(small_problem());
  write(entries("image").at(0), "damage");
  const runtime::Options options = {.cache_dir = path("cache"), .cache_path = {path("image")}};
  Rig(options).call(small_problem());
  Rig rig(options);
  rig.call(small_problem());
  EXPECT_EQ(rig.counters().compiled, 0);
  EXPECT_EQ(rig.counters().cache_faults, 1);
  EXPECT_EQ(read(entries("image").at(0)), "damage");
}

TEST_F(CacheLayers, AMovedCacheStillHits) {
  Rig(writable()).prewarm(small_problem());
  fs::rename(path("cache"), path("elsewhere"));
  EXPECT_EQ(Rig(read_only("elsewhere")).status_of(small_problem()), KILN_OK);
}

TEST_F(CacheLayers, WhatIsWrittenIsReadableByAllWhateverTheUmask) {
  for (const mode_t mask : {0, 077}) {
    const fs::path top = path(std::to_string(mask));
    const mode_t before = umask(mask);
    Rig({.cache_dir = top / "cache"}).prewarm(small_problem());
    umask(before);
    EXPECT_EQ(fs::status(top).permissions(), fs::perms(0755));
    for (const fs::directory_entry& item : fs::recursive_directory_iterator(top)) {
      EXPECT_EQ(item.status().permissions(), fs::perms(item.is_directory() ? 0755 : 0644)) << item;
    }
  }
}

TEST_F(CacheLayers, TheCacheInAHomeIsAsPrivateAsTheUmask) {
  EXPECT_TRUE(Child([&] {
                clearenv();
                setenv("HOME", path("").c_str(), 1);
                umask(077);
                Rig(runtime::Options::resolve({})).prewarm(small_problem());
              }).succeeds());
  for (const char* folder : {".cache", ".cache/kiln"})
    EXPECT_EQ(fs::status(path(folder)).permissions(), fs::perms(0700)) << folder;
}

TEST_F(TwoUsers, RootBakesACacheAndAUserWithNoHomeReadsIt) {
  Rig(writable()).prewarm(small_problem());
  for (const char* variable : {"KILN_CACHE_PATH", "KILN_CACHE_DIR"}) {
    EXPECT_TRUE(Child([&] {
                  ASSERT_TRUE(become_nobody());
                  clearenv();
                  setenv(variable, path("cache").c_str(), 1);
                  Rig rig(runtime::Options::resolve({}));
                  rig.call(small_problem());
                  EXPECT_EQ(rig.counters().disk_hits, 1);
                  EXPECT_EQ(rig.counters().cache_faults, 0);
                  rig.call(small_problem(128));
                  EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr("memory only")));
                }).succeeds());
  }
}

TEST_F(CacheLayers, ADirectoryThatAnyoneCanWriteToGetsAPrivateFolder) {
  Rig(writable()).call(small_problem());
  ASSERT_EQ(chmod(path("cache").c_str(), 01777), 0);
  EXPECT_EQ(Rig(read_only()).status_of(small_problem()), KILN_NOT_CACHED);

  Rig rig(writable());
  rig.call(small_problem());
  EXPECT_EQ(rig.counters().compiled, 1);
  EXPECT_THAT(rig.warnings(), ElementsAre(HasSubstr("anyone can write")));
  EXPECT_EQ(entries().at(0).parent_path().parent_path(),
            path(fmt::format("cache/kiln-{}", geteuid())));
  EXPECT_EQ(Rig(read_only()).status_of(small_problem()), KILN_OK);
}

TEST_F(CacheLayers, AnEntryOrFolderThatAnyoneCanWriteToIsNotLoaded) {
  Rig(writable()).call(small_problem());
  const fs::path entry = entries().at(0);
  for (const fs::path& opened : {entry, entry.parent_path()}) {
    fs::permissions(opened, fs::perms::others_write, fs::perm_options::add);
    Rig rig(read_only());
    EXPECT_EQ(rig.status_of(small_problem()), KILN_NOT_CACHED);
    EXPECT_EQ(rig.counters().cache_faults, 1);
    fs::permissions(opened, fs::perms::others_write, fs::perm_options::remove);
  }
}

TEST_F(TwoUsers, APrivateFolderThatIsAnothersOrALinkIsNotUsed) {
  const fs::path folder = path("cache/kiln-0");
  Rig({.cache_dir = folder}).call(small_problem());
  ASSERT_EQ(chmod(path("cache").c_str(), 01777), 0);
  ASSERT_EQ(chown(folder.c_str(), kNobody, kNobody), 0);
  Rig rig(writable());
  rig.call(small_problem());
  EXPECT_EQ(rig.counters().compiled, 1);
  EXPECT_THAT(rig.warnings(), testing::Contains(HasSubstr("memory only")));

  ASSERT_EQ(chown(folder.c_str(), 0, 0), 0);
  fs::rename(folder, path("linked"));
  fs::create_directory_symlink(path("linked"), folder);
  EXPECT_EQ(Rig(read_only()).status_of(small_problem()), KILN_NOT_CACHED);
}

TEST_F(TwoUsers, ACacheThatAnotherMadeFirstIsNeitherRunNorChanged) {
  ASSERT_EQ(chmod(path("").c_str(), 01777), 0);
  ASSERT_TRUE(Child([&] {
                ASSERT_TRUE(become_nobody());
                Rig(writable()).call(small_problem());
              }).succeeds());
  const auto cause = AllOf(HasSubstr("cache belongs to the user"), HasSubstr("KILN_CACHE_TRUST"));
  Rig rig(writable());
  for (const int classes : {64, 128}) rig.call(small_problem(classes));
  EXPECT_EQ(rig.counters().disk_hits, 0);
  EXPECT_EQ(rig.counters().misses, 2);
  EXPECT_GE(rig.counters().cache_faults, 2);
  EXPECT_THAT(rig.warnings(), ElementsAre(cause, HasSubstr("memory only")));
  EXPECT_THAT(refusal(), cause);
  EXPECT_THROW(Rig(writable()).prewarm(small_problem()), std::system_error);
  EXPECT_THROW(prune(CacheDirectory(path("cache")), 0), std::system_error);
  EXPECT_EQ(entries().size(), 1);
  EXPECT_EQ(refusal("65534"), "");
}

TEST_F(TwoUsers, AnEntryItsFolderAndItsCacheMustEachBeTrusted) {
  Rig(writable()).call(small_problem());
  const fs::path entry = entries().at(0);
  for (const fs::path& theirs : {entry, entry.parent_path(), path("cache")}) {
    ASSERT_EQ(chown(theirs.c_str(), kStranger, kTeam), 0);
    for (const char* accounts : {"", "4321", "@1234"})
      EXPECT_THAT(refusal(accounts), HasSubstr(theirs.string() + " belongs to the user 1234"));
    for (const char* accounts : {"1234", "root, @4321"}) EXPECT_EQ(refusal(accounts), "");
    ASSERT_EQ(chown(theirs.c_str(), 0, 0), 0);
  }
}

TEST_F(TwoUsers, AGroupStandsForItsMembersButNotForWhatAnyoneCanGiveIt) {
  Rig(writable()).call(small_problem());
  ASSERT_EQ(chown(path("cache").c_str(), kStranger, kTeam), 0);
  ASSERT_EQ(chmod(path("").c_str(), 03777), 0);
  EXPECT_THAT(refusal("@4321"), HasSubstr("belongs to"));
  const auto nobody = runtime::find_user(kNobody);
  if (!nobody) GTEST_SKIP() << "the system does not know that user";
  ASSERT_EQ(chown(path("cache").c_str(), kNobody, 0), 0);
  EXPECT_EQ(refusal(fmt::format("@{}", nobody->group).c_str()), "");
  EXPECT_EQ(refusal(nobody->name.c_str()), "");
}

TEST_F(TwoUsers, WhatAGroupCanWriteToNeedsThatGroupToBeTrusted) {
  Rig(writable()).call(small_problem());
  const fs::path entry = entries().at(0);
  for (const fs::path& shared : {entry, entry.parent_path()}) {
    fs::permissions(shared, fs::perms::group_write, fs::perm_options::add);
    EXPECT_EQ(refusal(), "") << "root's group is its own";
    ASSERT_EQ(chown(shared.c_str(), 0, kTeam), 0);
    EXPECT_THAT(refusal(), HasSubstr("add @4321 to KILN_CACHE_TRUST"));
    EXPECT_EQ(refusal("@4321"), "");
    ASSERT_EQ(chown(shared.c_str(), 0, 0), 0);
  }
}

TEST_F(TwoUsers, OwnEntriesServeOnASharedVolumeInAnothersFolder) {
  Rig(writable()).call(small_problem());
  ASSERT_EQ(chown(path("").c_str(), kStranger, kTeam), 0);
  ASSERT_EQ(chown(path("cache").c_str(), 0, kTeam), 0);
  ASSERT_EQ(chmod(path("cache").c_str(), 02775), 0);
  EXPECT_EQ(refusal(), "");
}

TEST_F(TwoUsers, AnothersLinkIsNotFollowed) {
  Rig({.cache_dir = path("real")}).call(small_problem());
  fs::create_directory_symlink("middle", path("cache"));
  fs::create_directory_symlink("real", path("middle"));
  EXPECT_EQ(refusal(), "");
  ASSERT_EQ(lchown(path("middle").c_str(), kStranger, kTeam), 0);
  EXPECT_THAT(refusal(), HasSubstr("middle belongs to"));
  Rig({.cache_dir = path("cache/below")}).call(small_problem());
  EXPECT_FALSE(fs::exists(path("real/below")));
}

TEST_F(TwoUsers, AnothersEntryOutlastsPruningAndIsNotGivenWhatReplacesIt) {
  Rig(writable()).call(small_problem());
  ASSERT_EQ(chown(entries().at(0).c_str(), kStranger, kTeam), 0);
  EXPECT_EQ(prune(CacheDirectory(path("cache")), 1 << 20).files, 0);
  Rig(writable()).call(small_problem());
  EXPECT_EQ(refusal(), "");
}

TEST_F(TwoUsers, AnothersTuningTableIsReadOnlyIfItIsNamed) {
  write("cache/tuning.json", "{");
  for (const char* theirs : {"cache", "cache/tuning.json"}) {
    ASSERT_EQ(chown(path(theirs).c_str(), kStranger, kTeam), 0);
    EXPECT_THAT(Rig(read_only()).warnings(), ElementsAre(HasSubstr("table is not trusted")));
    EXPECT_THAT(Rig({.tuning = path("cache/tuning.json")}).warnings(),
                ElementsAre(HasSubstr("not valid JSON")));
    ASSERT_EQ(chown(path(theirs).c_str(), 0, 0), 0);
  }
}

TEST_F(CacheLayers, ALinkInTheLocksPlaceCreatesNothing) {
  fs::create_directory(path("cache"));
  fs::create_symlink(path("elsewhere"), CacheDirectory(path("cache")).lock_file());
  Rig(writable()).call(small_problem());
  EXPECT_FALSE(fs::exists(path("elsewhere")));
}

TEST_F(CacheLayers, AnUnknownAccountIsAnError) {
  for (const char* accounts : {"no-such-user", "root,@no-such-group", "@", "-1", "root:root"})
    EXPECT_THROW(runtime::Trust{accounts}, std::invalid_argument) << accounts;
}

TEST_F(TwoUsers, AReplacedFileKeepsItsOwnerAndGivesNoOtherGroupItsRights) {
  const auto replace = [&] { runtime::AtomicFile(path("open/file")).commit(); };
  const auto access = [&] {
    struct stat status{};
    EXPECT_EQ(stat(path("open/file").c_str(), &status), 0);
    return fmt::format("{}:{} {:o}", status.st_uid, status.st_gid, status.st_mode & ALLPERMS);
  };
  write("open/file", "");
  ASSERT_EQ(chmod(path("open").c_str(), 0777), 0);
  ASSERT_EQ(chown(path("open/file").c_str(), kNobody, kTeam), 0);
  ASSERT_EQ(chmod(path("open/file").c_str(), 0660), 0);
  replace();
  EXPECT_EQ(access(), "65534:4321 660");
  EXPECT_TRUE(Child([&] {
                ASSERT_TRUE(become_nobody());
                replace();
              }).succeeds());
  EXPECT_EQ(access(), "65534:65534 600");
}

TEST_F(CacheLayers, AnEntrysFolderThatAnyoneCanWriteToIsClosedWhenItIsRebuilt) {
  Rig(writable()).call(small_problem());
  fs::permissions(entries().at(0).parent_path(), fs::perms::all);
  Rig(writable()).call(small_problem());
  EXPECT_EQ(Rig(read_only()).status_of(small_problem()), KILN_OK);
}

TEST_F(CacheLayers, TheLeastRecentlyUsedEntryIsEvicted) {
  runtime::Options options = writable();
  options.cache_max_bytes = 350'000;
  const Machine machine = {.padding_bytes = 100'000};
  for (const int classes : {64, 128, 256}) Rig(options, machine).call(small_problem(classes));
  // Whole hours apart, as a file system's clock may be coarse.
  auto time = fs::file_time_type::clock::now() - std::chrono::hours(9);
  for (const int classes : {64, 128, 256}) {
    const auto spec = small_problem(classes).plan(machine.profile, {}).launches[0].kernel;
    for (const fs::path& entry : entries()) {
      if (read(entry).ends_with(emit_source(spec)))
        fs::last_write_time(entry, time += std::chrono::hours(1));
    }
  }

  Rig rig(options, machine);
  rig.call(small_problem(64));
  rig.call(small_problem(512));
  EXPECT_EQ(entries().size(), 3);
  Rig reader(read_only());
  EXPECT_EQ(reader.status_of(small_problem(128)), KILN_NOT_CACHED);
  for (const int classes : {64, 256, 512})
    EXPECT_EQ(reader.status_of(small_problem(classes)), KILN_OK);
}

TEST_F(CacheLayers, AFullCacheIsSeldomScannedAndStaysUnderItsCap) {
  constexpr int kEntries = 1000;
  constexpr int kCompiles = 64;
  runtime::Options options = writable();
  const Machine machine = {.padding_bytes = 4000};
  Rig({.cache_dir = path("sample")}, machine).call(small_problem());
  const std::string sample = read(entries("sample").at(0));
  for (int i = 0; i < kEntries; ++i) write(fmt::format("cache/{:032x}/fake-1.0.kernel", i), sample);
  options.cache_max_bytes = kEntries * sample.size();

  // Only a scan opens this folder.
  const fs::path watched = path("cache") / std::string(32, 'f');
  fs::create_directory(watched);
  const int watcher = inotify_init1(IN_NONBLOCK);
  if (inotify_add_watch(watcher, watched.c_str(), IN_OPEN) < 0) GTEST_SKIP() << "no inotify";
  int scans = 0;
  for (int i = 1; i <= kCompiles; ++i) {
    Rig(options, machine).call(small_problem(8 * i));  // Each as a new process would.
    std::array<char, 4096> events{};
    if (::read(watcher, events.data(), events.size()) > 0) ++scans;
  }
  close(watcher);
  EXPECT_THAT(scans, testing::AllOf(testing::Ge(1), testing::Le(4)));
  std::uint64_t bytes = 0;
  for (const fs::path& entry : entries()) bytes += fs::file_size(entry);
  EXPECT_LE(bytes, options.cache_max_bytes);
  EXPECT_GT(bytes, options.cache_max_bytes * 9 / 10);
}

TEST_F(CacheLayers, TheCapHoldsWhateverTheLedgerHas) {
  for (const char* text : {"", "damage\n", "0\ndamage\n", "18446744073709551615\n"}) {
    write("cache/.kiln.size", text);
    write(fmt::format("cache/{:032x}/fake-1.0.kernel", 0), std::string(2 << 20, ' '));
    Rig({.cache_dir = path("cache"), .cache_max_bytes = 1 << 20}).call(small_problem());
    EXPECT_FALSE(fs::exists(path(fmt::format("cache/{:032x}", 0)))) << text;
    fs::remove_all(path("cache"));
  }
}

TEST_F(CacheLayers, AKernelLargerThanTheCapStillRuns) {
  Rig rig({.cache_dir = path("cache"), .cache_max_bytes = 1});
  EXPECT_EQ(rig.status_of(small_problem()), KILN_OK);
  EXPECT_THAT(entries(), IsEmpty());
}

TEST_F(CacheLayers, PruningRemovesOnlyWhatIsUseless) {
  Rig(writable()).call(small_problem());
  const fs::path sound = entries().at(0);
  const fs::path folder = sound.parent_path();
  write(folder / "fake-0.9.kernel", "damage");
  write(folder / "fake-3.0.kernel", "KILN-KERNEL\n" + runtime::Digest::of({"2\n"}).hex() + "\n2\n");
  write(folder / ".kiln-0000000000000001.tmp", "being written");
  write(folder / ".kiln-0000000000000002.tmp", "abandoned");
  fs::last_write_time(folder / ".kiln-0000000000000002.tmp",
                      fs::file_time_type::clock::now() - std::chrono::hours(2));

  EXPECT_EQ(prune(CacheDirectory(path("cache")), 1 << 20).files, 2);
  EXPECT_THAT(entries(), testing::UnorderedElementsAre(sound, folder / "fake-3.0.kernel",
                                                       folder / ".kiln-0000000000000001.tmp"));
}

TEST_F(CacheLayers, ClearingSparesFilesThatAreNotKilns) {
  Rig({.cache_dir = path("outside")}).call(small_problem(128));
  const fs::path outside = entries("outside").at(0);
  Rig(writable()).call(small_problem());
  const fs::path folder = entries().at(0).parent_path();
  const std::vector<fs::path> others = {path("cache/notes.txt"), path("cache/mine-1.kernel"),
                                        path("cache/models/mine-1.kernel"), folder / "notes.txt",
                                        folder / "my.kernel"};
  for (const fs::path& other : others) write(other, "mine");
  fs::create_directory_symlink(outside.parent_path(),
                               path("cache") / outside.parent_path().filename());

  EXPECT_EQ(clear(CacheDirectory(path("cache"))).files, 1);
  EXPECT_THAT(entries(), IsEmpty());
  for (const fs::path& other : others) EXPECT_EQ(read(other), "mine");
  EXPECT_TRUE(fs::exists(outside));
}

}  // namespace
}  // namespace kiln::test
