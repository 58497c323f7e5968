// A part of a JSON document that knows where it is, so that an error can say.
#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/support/reject.h"

namespace kiln::runtime {

// Its methods throw std::invalid_argument. The document must outlive it.
class Member {
 public:
  explicit Member(const nlohmann::json& root) : value_(&root) {}

  explicit operator bool() const { return value_ != nullptr; }
  bool is_object() const { return value_ != nullptr && value_->is_object(); }
  bool is_list() const { return value_ != nullptr && value_->is_array(); }

  // It must be an object with no members but these.
  void allow(const std::vector<std::string>& names) const;

  // An absent one is false, has no items, and has no text.
  Member operator[](const std::string& name) const;

  // One value stands for a list of it.
  std::vector<Member> items(std::size_t most) const;

  // A string, or the spelling of a number or a bool.
  std::string text() const;
  std::string text_or(std::string_view absent) const {
    return *this ? text() : std::string(absent);
  }

  // Returns read(text()), and puts the place in front of any refusal.
  template <class Read>
  auto as(Read&& read) const {
    const std::string given = text();
    return on_behalf_of(path_, [&] { return std::forward<Read>(read)(given); });
  }

  template <class... Values>
  [[noreturn]] void fail(fmt::format_string<Values...> message, Values&&... values) const {
    reject("{}: {}", path_, fmt::format(message, std::forward<Values>(values)...));
  }

 private:
  Member(const nlohmann::json* value, std::string path) : value_(value), path_(std::move(path)) {}

  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace kiln::runtime
