#include "runtime/custom/member.h"

#include <algorithm>

#include "codegen/fields.h"

namespace kiln::runtime {

void Member::allow(const std::vector<std::string>& names) const {
  if (value_ == nullptr) return;
  on_behalf_of(path_.empty() ? "the declaration" : path_, [&] {
    codegen::require(value_->is_object(), "it must be an object");
    for (const auto& [name, value] : value_->items()) {
      if (std::ranges::count(names, name) == 0) codegen::reject_unknown("member", name, names);
    }
  });
}

Member Member::operator[](const std::string& name) const {
  const bool is_present = value_ != nullptr && value_->contains(name);
  return {is_present ? &value_->at(name) : nullptr, path_.empty() ? name : path_ + '.' + name};
}

std::vector<Member> Member::items(std::size_t most) const {
  if (value_ == nullptr) return {};
  if (!is_list()) return {*this};
  if (value_->size() > most) fail("it has more than the limit of {} items", most);
  std::vector<Member> all;
  for (const nlohmann::json& item : *value_)
    all.push_back({&item, fmt::format("{}[{}]", path_, all.size())});
  return all;
}

std::string Member::text() const {
  if (value_ == nullptr) fail("it must be given");
  if (value_->is_structured() || value_->is_null()) fail("it must be a string or a number");
  return value_->is_string() ? value_->get<std::string>() : value_->dump();
}

}  // namespace kiln::runtime
