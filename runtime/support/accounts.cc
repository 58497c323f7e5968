#include "runtime/support/accounts.h"

#include <grp.h>
#include <pwd.h>

#include <cerrno>

namespace kiln::runtime {
namespace {

User copy_of(const passwd& record) { return {record.pw_uid, record.pw_name, record.pw_gid}; }

Group copy_of(const group& record) {
  Group copy = {record.gr_gid, record.gr_name, {}};
  for (char** member = record.gr_mem; *member != nullptr; ++member)
    copy.members.emplace_back(*member);
  return copy;
}

template <class Key, class Record>
auto look_up(int (*get)(Key, Record*, char*, std::size_t, Record**), Key key) {
  Record record{};
  Record* found = nullptr;
  std::vector<char> buffer(1024);
  while (get(key, &record, buffer.data(), buffer.size(), &found) == ERANGE)
    buffer.resize(2 * buffer.size());
  return found != nullptr ? std::optional(copy_of(record)) : std::nullopt;
}

}  // namespace

std::optional<User> find_user(uid_t id) { return look_up(getpwuid_r, id); }
std::optional<User> find_user(const std::string& name) { return look_up(getpwnam_r, name.c_str()); }
std::optional<Group> find_group(gid_t id) { return look_up(getgrgid_r, id); }
std::optional<Group> find_group(const std::string& name) {
  return look_up(getgrnam_r, name.c_str());
}

}  // namespace kiln::runtime
