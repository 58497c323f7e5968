// The system's users and groups.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace kiln::runtime {

struct User {
  uid_t id;
  std::string name;
  gid_t group;
};

struct Group {
  gid_t id;
  std::string name;
  std::vector<std::string> members;  // Besides the users whose first group it is.
};

// Nothing if the system has no such account, as is common in a container.
std::optional<User> find_user(uid_t id);
std::optional<User> find_user(const std::string& name);
std::optional<Group> find_group(gid_t id);
std::optional<Group> find_group(const std::string& name);

}  // namespace kiln::runtime
