// Plain structs that list their fields once:
//
//   template <class Self, class Visit>
//   static void fields(Self& self, Visit&& visit) { visit("classes", self.classes, "row width"); }
//
// The list yields the struct's text, its parser, its help and its key in a memory cache.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "codegen/dtype.h"

namespace kiln::codegen {

// Field names and their values as text, from a command line or a file.
using Settings = std::map<std::string, std::string, std::less<>>;

// Field names, each with several values as text.
using Choices = std::map<std::string, std::vector<std::string>, std::less<>>;

struct Field {
  std::string name;
  std::string help;
  std::string text;  // Empty for an optional value that is absent.
  bool is_flag;
  bool is_option = false;  // Its type is Passed.
};

// Whether an option was passed. Kernels never depend on its value, so any number parses as true,
// as does "auto".
struct Passed {
  bool passed = false;

  explicit operator bool() const { return passed; }
};

// The type of a tensor that may be a mask, which a plain DType field may not.
struct AnyDType {
  DType dtype;
};

// Throws std::invalid_argument that names the field, the text and the rule, as each parser does.
[[noreturn]] void reject_value(std::string_view name, std::string_view text, std::string_view rule);

void parse(std::string_view name, std::string_view text, bool& value);
void parse(std::string_view name, std::string_view text, int& value);
void parse(std::string_view name, std::string_view text, std::int64_t& value);
void parse(std::string_view name, std::string_view text, float& value);
void parse(std::string_view name, std::string_view text, std::string& value);
void parse(std::string_view name, std::string_view text, Passed& value);
void parse(std::string_view name, std::string_view text, DType& value);
void parse(std::string_view name, std::string_view text, AnyDType& value);
std::size_t parse_choice(std::string_view name, std::string_view text,
                         std::span<const std::string_view> choices);

template <class T>
void parse(std::string_view name, std::string_view text, std::optional<T>& value) {
  parse(name, text, value.emplace());
}

// An enum is a field if names_of(Enum) lists its values in order.
template <class Enum>
  requires std::is_enum_v<Enum>
void parse(std::string_view name, std::string_view text, Enum& value) {
  value = static_cast<Enum>(parse_choice(name, text, names_of(value)));
}

inline std::string text_of(bool value) { return value ? "true" : "false"; }
inline std::string text_of(Passed value) { return text_of(value.passed); }
inline std::string text_of(int value) { return std::to_string(value); }
inline std::string text_of(std::int64_t value) { return std::to_string(value); }
inline std::string text_of(const std::string& value) { return value; }
std::string text_of(float value);

template <class Enum>
  requires std::is_enum_v<Enum>
std::string text_of(Enum value) {
  return std::string(names_of(value)[static_cast<std::size_t>(value)]);
}

inline std::string text_of(AnyDType value) { return text_of(value.dtype); }

template <class T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : "";
}

// `lowest`, twice that, and so on up to `highest`.
std::vector<std::string> doublings(int lowest, int highest);

template <class Struct>
std::vector<Field> describe(const Struct& object) {
  std::vector<Field> fields;
  Struct::fields(object, [&]<class T>(const char* name, const T& value, const char* help) {
    constexpr bool kIsOption = std::is_same_v<T, Passed>;
    fields.push_back({name, help, text_of(value), std::is_same_v<T, bool> || kIsOption, kIsOption});
  });
  return fields;
}

// The inverse of with_settings().
template <class Struct>
Settings settings_of(const Struct& object) {
  Settings settings;
  for (const Field& field : describe(object)) {
    if (!field.text.empty()) settings[field.name] = field.text;
  }
  return settings;
}

// "a=1 b=2".
std::string join(std::span<const Field> fields);
std::string join(const Settings& settings);

// Every way to take one value of each field.
std::vector<Settings> combinations_of(const Choices& choices);

// Throws "unknown `kind` 'name'", with the nearest of the known names.
[[noreturn]] void reject_unknown(std::string_view kind, std::string_view name,
                                 std::span<const std::string> known);

// Returns `object` with the fields that `settings` names replaced.
template <class Struct>
Struct with_settings(Struct object, const Settings& settings) {
  for (const auto& setting : settings) {
    std::vector<std::string> others;
    bool found = false;
    Struct::fields(object, [&](const char* name, auto& value, const char* /*help*/) {
      if (name == setting.first) {
        parse(name, setting.second, value);
        found = true;
      }
      others.emplace_back(name);
    });
    if (!found) reject_unknown("field", setting.first, others);
  }
  return object;
}

// A struct's fields as bytes with no padding between them, to compare and hash.
using PackedFields = std::array<std::uint64_t, 7>;

// Flattened, so that each offset is a constant: this runs on every call.
template <class Struct>
[[gnu::flatten]] PackedFields pack_fields(const Struct& object) {
  static_assert(sizeof(Struct) <= sizeof(PackedFields));
  PackedFields packed{};
  auto* next = reinterpret_cast<std::byte*>(packed.data());
  Struct::fields(object, [&]<class T>(const char* /*name*/, const T& value, const char* /*help*/) {
    static_assert(std::has_unique_object_representations_v<T>);
    std::memcpy(next, &value, sizeof value);
    next += sizeof value;
  });
  return packed;
}

[[noreturn]] void reject_problem(const char* rule);

// Throws std::invalid_argument with `rule` unless it holds.
inline void require(bool holds, const char* rule) {
  if (!holds) reject_problem(rule);
}

}  // namespace kiln::codegen
