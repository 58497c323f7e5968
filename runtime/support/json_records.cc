#include "runtime/support/json_records.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "runtime/support/json.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

using Take = std::function<void(int, codegen::Choices)>;

constexpr std::size_t kQuotedLength = 64;

// Takes the parser's events rather than its tree, which has no line numbers and could be any depth.
class RecordReader : public nlohmann::json::json_sax_t {
 public:
  RecordReader(std::string_view text, const Take& take)
      : text_(text), stream_(std::string(text)), take_(take) {}

  void read_all() {
    try {
      while (!(stream_ >> std::ws).eof()) {
        nlohmann::json::sax_parse(stream_, this, nlohmann::json::input_format_t::json,
                                  /*strict=*/false);
      }
    } catch (const std::invalid_argument& fault) {
      reject("line {}: {}", place_ >= Place::kRecord ? record_line_ : line(), fault.what());
    }
  }

  bool null() override { return add("none"); }
  bool boolean(bool value) override { return add(codegen::text_of(value)); }
  bool number_integer(number_integer_t value) override { return add(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add(std::to_string(value)); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }  // JSON has none.

  // Written anew, so that 32000.0 is a whole number.
  bool number_float(number_float_t value, const string_t& /*text*/) override {
    return add(fmt::format("{}", value));
  }

  bool start_object(std::size_t /*size*/) override {
    if (place_ >= Place::kRecord) reject_nesting();
    record_line_ = line();
    outside_ = std::exchange(place_, Place::kRecord);
    return true;
  }

  bool key(string_t& name) override {
    field_ = name.substr(0, kQuotedLength);
    if (record_.contains(name)) reject("'{}' is given twice", field_);
    values_ = &record_[name];
    return true;
  }

  bool end_object() override {
    take_(record_line_, std::exchange(record_, {}));
    place_ = outside_;
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (place_ == Place::kArray) reject("the JSON nests too deeply: an array must hold objects");
    if (place_ == Place::kList) reject_nesting();
    place_ = place_ == Place::kTop ? Place::kArray : Place::kList;
    return true;
  }

  bool end_array() override {
    if (place_ == Place::kList && values_->empty()) reject("'{}' is an empty list", field_);
    place_ = place_ == Place::kList ? Place::kRecord : Place::kTop;
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const bool further_on = place_ >= Place::kRecord && line() != record_line_;
    reject("{}{}", describe_json_error(error, /*with_position=*/false),
           further_on ? fmt::format(" (noticed on line {})", line()) : "");
  }

 private:
  enum class Place : std::uint8_t { kTop, kArray, kRecord, kList };

  bool add(std::string value) {
    if (place_ < Place::kRecord) {
      reject(R"(found '{}' where an object such as {{"op": ...}} must be)",
             value.substr(0, kQuotedLength));
    }
    values_->push_back(std::move(value));
    return true;
  }

  [[noreturn]] void reject_nesting() const {
    reject("the JSON nests too deeply: '{}' must be a value or a list of values", field_);
  }

  // That of the last character read.
  int line() {
    const auto read =
        static_cast<std::size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < read; ++counted_) {
      const char c = text_[counted_];
      if (c == '\n' || (c == '\r' && text_[counted_ + 1] != '\n')) ++line_;
    }
    return line_;
  }

  std::string_view text_;
  std::istringstream stream_;
  const Take& take_;
  std::size_t counted_ = 0;
  int line_ = 1;

  Place place_ = Place::kTop;
  Place outside_ = Place::kTop;
  int record_line_ = 0;
  codegen::Choices record_;
  std::string field_;
  std::vector<std::string>* values_ = nullptr;
};

}  // namespace

void for_each_record(std::string_view text, const Take& take) {
  RecordReader(text, take).read_all();
}

}  // namespace kiln::runtime
