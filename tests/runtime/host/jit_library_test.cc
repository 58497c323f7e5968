// Where libkiln_host.so is looked for, by a copy of a program in a folder of its own.
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

class JitLibrary : public testing::Test {
 protected:
  JitLibrary() {
    fs::remove_all(root_);
    fs::create_directories(root_ / "bin");
    fs::create_directories(root_ / "lib");
    fs::copy_file("tests/runtime/host/probe", root_ / "bin/probe");
  }

  fs::path library_in(const char* folder) const { return root_ / folder / "libkiln_host.so"; }

  void install_in(const char* folder) const {
    fs::copy_file("runtime/host/libkiln_host.so", library_in(folder));
  }

  // The first line that it prints.
  std::string probe() const {
    const std::string command = "cd '" + root_.string() + "' && LD_LIBRARY_PATH= bin/probe >output";
    // NOLINTNEXTLINE(bugprone-command-processor): the shell sets the environment and redirects.
    EXPECT_EQ(std::system(command.c_str()), 0);
    std::string line;
    std::getline(std::ifstream(root_ / "output"), line);
    return line;
  }

 private:
  fs::path root_ = fs::path(testing::TempDir()) / "installed";
};

TEST_F(JitLibrary, ItsAbsenceIsExplained) {
  EXPECT_THAT(probe(), AllOf(StartsWith("unavailable: the host target"), HasSubstr("is absent")));
}

TEST_F(JitLibrary, OneThatCannotLoadIsNamed) {
  std::ofstream(library_in("lib")) << "not a library";
  EXPECT_THAT(probe(), AllOf(StartsWith("unavailable"), HasSubstr("lib/libkiln_host.so")));
}

TEST_F(JitLibrary, IsFoundBesideTheProgramOrElseInLib) {
  install_in("lib");
  EXPECT_THAT(probe(), AllOf(StartsWith("found 19."), HasSubstr("/lib/libkiln_host.so")));
  install_in("bin");
  EXPECT_THAT(probe(), AllOf(StartsWith("found 19."), HasSubstr("/bin/libkiln_host.so")));
}

}  // namespace
}  // namespace kiln::test
