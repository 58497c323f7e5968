#include "tests/support/scratch.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>
#include <fstream>
#include <iterator>

namespace kiln::test {

namespace fs = std::filesystem;

// Under Bazel it is among the test's data. A bundle has it in bin/, beside tests/.
fs::path Scratch::program() {
  if (fs::exists("tools/kiln")) return fs::absolute("tools/kiln");
  return fs::canonical("/proc/self/exe").parent_path() / "../bin/kiln";
}

std::string Scratch::read(const fs::path& name) const {
  std::ifstream file(path(name), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void Scratch::write(const fs::path& name, std::string_view text) const {
  fs::create_directories(path(name).parent_path());
  std::ofstream(path(name), std::ios::binary) << text;
}

Scratch::Outcome Scratch::kiln(const std::string& arguments, const std::string& environment) const {
  const int status =
      // NOLINTNEXTLINE(bugprone-command-processor): the shell sets the environment and redirects.
      std::system(fmt::format("cd '{}' && KILN_CACHE_DIR=cache {} '{}' {} >stdout 2>stderr",
                              folder_.path().string(), environment, program().string(), arguments)
                      .c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read("stdout"), read("stderr")};
}

}  // namespace kiln::test
