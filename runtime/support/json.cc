#include "runtime/support/json.h"

#include <fmt/format.h>

#include <stdexcept>
#include <utility>
#include <vector>

namespace kiln::runtime {
namespace {

// The parser's message ends with the text that it could not read, which can be any length.
constexpr std::size_t kMessageLength = 200;

using nlohmann::json;

// The library's own builder has no limit on depth, and drops the first of two equal keys.
class TreeBuilder : public json::json_sax_t {
 public:
  TreeBuilder(json& root, std::size_t max_depth) : next_(&root), max_depth_(max_depth) {}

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
    const auto [member, is_new] = open_.back()->get_ref<json::object_t&>().try_emplace(name);
    if (!is_new) throw std::invalid_argument(fmt::format("'{:.64}' is given twice", name));
    next_ = &member->second;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const json::exception& error) override {
    throw std::invalid_argument(describe_json_error(error, /*with_position=*/true));
  }

 private:
  bool add(json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(json::value_t type) {
    if (open_.size() == max_depth_)
      throw std::invalid_argument(fmt::format("the JSON nests more than {} deep", max_depth_));
    add(type);
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  json* next_;
  std::vector<json*> open_;
  std::size_t max_depth_;
};

void check_encoding(std::string_view text) {
  const std::size_t nul = text.find('\0');
  const bool lacks_mark = nul < 2 && text.size() >= 4 && text[nul + 2] == 0 && text[1 - nul] != 0;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") || lacks_mark)
    throw std::invalid_argument("the JSON is in UTF-16; save it as UTF-8");
  // The parser would take it for the end, and pass over what follows.
  if (nul != std::string_view::npos)
    throw std::invalid_argument(fmt::format("not valid JSON: byte {} is a NUL", nul + 1));
}

}  // namespace

json parse_json(std::string_view text, int max_depth) {
  check_encoding(text);
  json root;
  TreeBuilder builder(root, max_depth);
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
