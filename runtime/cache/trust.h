#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <set>
#include <string>

namespace kiln::runtime {

// Whose files may be run as code: this user's, root's, and those of the accounts that are named.
class Trust {
 public:
  Trust() = default;

  // As KILN_CACHE_TRUST has it: "alice,1001,@builders". Throws std::invalid_argument.
  explicit Trust(std::string accounts);

  const std::string& accounts() const { return accounts_; }

  // An objection names the path, the cause and the remedy. It is empty if there is none.

  // To the owners of the links on the way, and of what they lead to if that exists.
  std::string objection_to_owners(const std::filesystem::path& path) const;

  // To those, and to whoever else may write to it. `status` is that of the file if it is open,
  // since its name may lead elsewhere a moment later.
  std::string objection_to(const std::filesystem::path& path) const;
  std::string objection_to(const std::filesystem::path& path, const struct stat& status) const;

 private:
  std::string objection_to_links(const std::filesystem::path& path, int& links) const;
  std::string objection_to_owner(const std::filesystem::path& path,
                                 const struct stat& status) const;
  bool has_user(uid_t id) const;
  bool has_member(uid_t id) const;
  bool has_all_of(gid_t id) const;

  std::string accounts_;
  std::set<uid_t> users_;
  std::set<gid_t> groups_;
};

}  // namespace kiln::runtime
