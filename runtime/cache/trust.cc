#include "runtime/cache/trust.h"

#include <fmt/format.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <sstream>
#include <utility>

#include "codegen/fields.h"
#include "runtime/support/accounts.h"
#include "runtime/support/files.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // As Linux has it.

// A number needs no account, as a container may have none for it.
template <class Account>
id_t id_of(std::string_view name, const std::optional<Account>& account, std::string_view word) {
  if (account) return account->id;
  id_t id = 0;
  const char* const end = std::to_address(name.end());
  const auto number = std::from_chars(std::to_address(name.begin()), end, id);
  if (number.ec != std::errc() || number.ptr != end) {
    codegen::reject_value("an account of cache_trust (KILN_CACHE_TRUST)", word,
                          "a USER or @GROUP that this system knows, or its number");
  }
  return id;
}

template <class Account>
std::string name_of(const std::optional<Account>& account, id_t id) {
  return account ? account->name : std::to_string(id);
}

// What is made in a setgid folder gets its group, so if all may write there, that proves nothing.
bool anyone_could_have_its_group(const fs::path& given) {
  constexpr mode_t kBoth = S_ISGID | S_IWOTH;
  std::error_code error;
  for (fs::path path = fs::canonical(given.parent_path(), error); path.has_relative_path();
       path = path.parent_path()) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0 || (status.st_mode & kBoth) == kBoth) return true;
  }
  return static_cast<bool>(error);
}

}  // namespace

Trust::Trust(std::string accounts) : accounts_(std::move(accounts)) {
  std::istringstream words(accounts_);
  for (std::string word; std::getline(words >> std::ws, word, ',');) {
    if (word.starts_with('@')) {
      const std::string name = word.substr(1);
      groups_.insert(id_of(name, find_group(name), word));
    } else if (!word.empty()) {
      users_.insert(id_of(word, find_user(word), word));
    }
  }
}

bool Trust::has_user(uid_t id) const { return id == 0 || id == geteuid() || users_.contains(id); }

bool Trust::has_member(uid_t id) const {
  return std::ranges::any_of(groups_, [&](gid_t group_id) {
    const std::optional<User> user = find_user(id);
    const std::optional<Group> group = find_group(group_id);
    return user && (user->group == group_id ||
                    (group && std::ranges::count(group->members, user->name) > 0));
  });
}

// Many systems give each user a group of their own, and a umask that lets it write.
bool Trust::has_all_of(gid_t id) const {
  const std::optional<Group> group = find_group(id);
  const std::optional<User> namesake = group ? find_user(group->name) : std::nullopt;
  return group && namesake && namesake->group == id && has_user(namesake->id) &&
         std::ranges::all_of(group->members, [&](const std::string& name) {
           const std::optional<User> member = find_user(name);
           return member && has_user(member->id);
         });
}

std::string Trust::objection_to_owner(const fs::path& path, const struct stat& status) const {
  if (has_user(status.st_uid) || has_member(status.st_uid) ||
      (groups_.contains(status.st_gid) && !anyone_could_have_its_group(path))) {
    return "";
  }
  return fmt::format("{0} belongs to the user {1}; to run their code, add {1} to KILN_CACHE_TRUST",
                     path.string(), name_of(find_user(status.st_uid), status.st_uid));
}

// Whoever owns a link chooses which of a trusted user's files is read or written.
std::string Trust::objection_to_links(const fs::path& path, int& links) const {
  fs::path walked;
  for (const fs::path& part : path) {
    walked /= part;
    struct stat status{};
    if (lstat(walked.c_str(), &status) != 0) break;
    if (!S_ISLNK(status.st_mode)) continue;
    if (++links > kMaxLinks) return fmt::format("{} has too many links", walked.string());
    std::error_code gone;
    const fs::path target =
        fs::canonical(walked.parent_path(), gone) / fs::read_symlink(walked, gone);
    std::string objection = objection_to_owner(walked, status);
    if (objection.empty()) objection = objection_to_links(target, links);
    if (!objection.empty()) return objection;
  }
  return "";
}

std::string Trust::objection_to_owners(const fs::path& path) const {
  int links = 0;
  std::string objection = objection_to_links(path, links);
  struct stat status{};
  if (!objection.empty() || stat(path.c_str(), &status) != 0) return objection;
  return objection_to_owner(path, status);
}

std::string Trust::objection_to(const fs::path& path) const {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? objection_to(path, status) : objection_to_owners(path);
}

std::string Trust::objection_to(const fs::path& path, const struct stat& status) const {
  int links = 0;
  std::string objection = objection_to_links(path, links);
  if (objection.empty()) objection = objection_to_owner(path, status);
  if (!objection.empty()) return objection;
  if ((status.st_mode & S_IWOTH) != 0)
    return fmt::format("anyone can write to {}; see `chmod o-w`", path.string());
  if ((status.st_mode & S_IWGRP) == 0 || groups_.contains(status.st_gid)) return "";
  // With an access list, the group's bits stand for every account that the list names.
  if (getxattr(path.c_str(), kAccessList, nullptr, 0) <= 0 && has_all_of(status.st_gid)) return "";
  return fmt::format(
      "the group {1} or an access list can write to {0}; see `chmod g-w`, or add @{1} to "
      "KILN_CACHE_TRUST",
      path.string(), name_of(find_group(status.st_gid), status.st_gid));
}

}  // namespace kiln::runtime
