#include "runtime/support/json.h"

#include <fmt/format.h>

#include <stdexcept>
#include <vector>

namespace kiln::runtime {
namespace {

// The parser's message ends with the text that it could not read, which can be any length.
constexpr std::size_t kMessageLength = 200;

using nlohmann::json;

// The library's own builder has no limit on depth, and drops the first of two equal keys. Its
// callbacks could refuse both, but take quadratic time in an array of objects.
class TreeBuilder : public json::json_sax_t {
 public:
  TreeBuilder(json& root, std::size_t max_depth, SkippedMember skipped)
      : next_(&root), max_depth_(max_depth), skipped_(skipped) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }  // JSON has none.
  bool start_object(std::size_t /*size*/) override { return open(json::value_t::object); }
  bool start_array(std::size_t /*size*/) override { return open(json::value_t::array); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (skipped_levels_ > 0) return true;
    const auto [member, is_new] = open_.back()->get_ref<json::object_t&>().try_emplace(name);
    if (!is_new) throw std::invalid_argument(fmt::format("'{:.64}' is given twice", name));
    next_ = &member->second;
    if (open_.size() == skipped_.depth && name == skipped_.name) to_skip_ = next_;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const json::exception& error) override {
    throw std::invalid_argument(describe_json_error(error, /*with_position=*/true));
  }

 private:
  template <class Value>
  bool add(const Value& value) {
    if (skipped_levels_ > 0) return true;
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = json(value);
    return true;
  }

  bool open(json::value_t type) {
    if (open_.size() + skipped_levels_ == max_depth_)
      throw std::invalid_argument(fmt::format("the JSON nests more than {} deep", max_depth_));
    add(type);
    if (next_ == to_skip_) {
      ++skipped_levels_;
    } else {
      open_.push_back(next_);
    }
    return true;
  }

  bool close() {
    if (skipped_levels_ > 0) {
      --skipped_levels_;
    } else {
      open_.pop_back();
    }
    return true;
  }

  json* next_;
  std::vector<json*> open_;
  std::size_t max_depth_;
  SkippedMember skipped_;
  const json* to_skip_ = nullptr;
  std::size_t skipped_levels_ = 0;
};

}  // namespace

json parse_json(std::string_view text, int max_depth, SkippedMember skipped) {
  // The parser would take it for the end, and pass over what follows.
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos)
    throw std::invalid_argument(fmt::format("not valid JSON: byte {} is a NUL", nul + 1));
  json root;
  TreeBuilder builder(root, max_depth, skipped);
  json::sax_parse(text, &builder);
  return root;
}

std::string describe_json_error(const nlohmann::json::exception& error, bool with_position) {
  std::string_view message = error.what();
  message.remove_prefix(message.find(' ') + 1);  // Its first word is the library's own code.
  if (!with_position && message.starts_with("parse error at"))
    message.remove_prefix(message.find(": ") + 2);
  return fmt::format("not valid JSON: {}", message.substr(0, kMessageLength));
}

}  // namespace kiln::runtime
