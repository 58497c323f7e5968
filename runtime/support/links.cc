#include "runtime/support/links.h"

#include "runtime/support/files.h"

namespace kiln::runtime {

namespace fs = std::filesystem;

fs::path target_of(const fs::path& name) {
  constexpr int kMaxLinks = 40;  // As Linux has it.
  fs::path path = fs::absolute(name);
  for (int links = 0; fs::is_symlink(path); ++links) {
    if (links == kMaxLinks) throw_file_error("follow", name, ELOOP);
    path = path.parent_path() / fs::read_symlink(path);
  }
  return fs::weakly_canonical(path);
}

}  // namespace kiln::runtime
