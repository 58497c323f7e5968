#include "runtime/tuning/table_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>
#include <utility>
#include <vector>

#include "runtime/support/json.h"

namespace kiln::runtime {
namespace {

using codegen::Settings;
using nlohmann::json;
using nlohmann::ordered_json;

constexpr int kVersion = 2;  // Version 1 lacks an entry's date and versions.
constexpr int kDepth = 8;
constexpr double kLargestNumber = 1e15;

[[noreturn]] void refuse(std::string_view name, const json& value, std::string_view rule) {
  codegen::reject_value(name, value.dump(-1, ' ', /*ensure_ascii=*/true), rule);
}

// The members that each object has, for reading and for writing.
template <class Self, class Visit>
  requires std::is_same_v<std::remove_const_t<Self>, Trial>
void members(Self& trial, Visit&& visit) {
  visit("config", trial.config, /*required=*/true);
  visit("outcome", trial.outcome, true);
  visit("relative", trial.relative, false);
  visit("rounds", trial.rounds, false);
  visit("message", trial.message, false);
}

template <class Self, class Visit>
  requires std::is_same_v<std::remove_const_t<Self>, TuningEntry>
void members(Self& entry, Visit&& visit) {
  visit("problem", entry.problem, /*required=*/true);
  visit("gpu", entry.gpu, true);
  visit("kernels", entry.kernels, true);
  visit("finished", entry.finished, true);
  visit("config", entry.config, true);
  visit("microseconds", entry.microseconds, false);
  visit("default_microseconds", entry.default_microseconds, false);
  visit("noise", entry.noise, false);
  visit("example", entry.example, false);
  visit("ceiling", entry.ceiling, false);
  visit("ceiling_microseconds", entry.ceiling_microseconds, false);
  visit("date", entry.date, false);
  visit("kiln_version", entry.kiln_version, false);
  visit("compiler", entry.compiler, false);
  visit("trials", entry.trials, false);
}

void read(std::string_view name, const json& value, std::string& text) {
  if (value.is_structured() || value.is_null()) refuse(name, value, "text, a number or a flag");
  text = value.is_string()         ? value.get<std::string>()
         : value.is_number_float() ? fmt::format("{}", value.get<double>())  // So 4.0 is 4.
                                   : value.dump();
}

void read(std::string_view name, const json& value, double& number) {
  number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > kLargestNumber) refuse(name, value, "a number from 0 to 1e15");
}

template <class Value>
  requires std::is_integral_v<Value> || std::is_enum_v<Value>
void read(std::string_view name, const json& value, Value& result) {
  std::string text;
  read(name, value, text);
  codegen::parse(name, text, result);
}

void read(std::string_view name, const json& value, Settings& settings) {
  if (!value.is_object()) refuse(name, value, "an object");
  const std::string member = fmt::format("a member of {}", name);
  for (const auto& [key, item] : value.get_ref<const json::object_t&>())
    read(member, item, settings[key]);
}

void read(std::string_view name, const json& value, codegen::DeviceModel& model) {
  Settings fields;
  read(name, value, fields);
  model.name = fields["name"];
  fields.erase("name");
  model.profile = codegen::with_settings(codegen::DeviceProfile{}, fields);
  codegen::require(!model.name.empty() && !model.profile.arch.empty(),
                   "gpu must have a name and an arch");
  codegen::check_limits(model.profile);
  // A table may name a later minor version, where a device's profile names the one that serves it.
  if (codegen::is_known_arch(model.profile.arch))
    model.profile.arch = codegen::profile_for_arch(model.profile.arch).arch;
}

template <class Struct>
void read(std::string_view name, const json& value, std::vector<Struct>& list);

// A member that is not known is refused, since writing the table again would lose it.
template <class Struct>
void read_object(const json& object, Struct& result) {
  if (!object.is_object()) refuse("it", object, "an object");
  std::vector<std::string> known;
  members(result, [&](const char* name, auto&, bool) { known.emplace_back(name); });
  for (const auto& [name, value] : object.get_ref<const json::object_t&>()) {
    if (std::ranges::find(known, name) == known.end())
      codegen::reject_unknown("member", name, known);
  }
  members(result, [&](const char* name, auto& member, bool required) {
    if (object.contains(name)) return read(name, object[name], member);
    if (required) throw std::invalid_argument(fmt::format("{} is missing", name));
  });
}

template <class Struct>
void read(std::string_view name, const json& value, std::vector<Struct>& list) {
  if (!value.is_array()) refuse(name, value, "an array");
  for (const json& object : value) {
    try {
      read_object(object, list.emplace_back());
    } catch (const std::invalid_argument& fault) {
      throw std::invalid_argument(
          fmt::format("item {} of {}: {}", list.size(), name, fault.what()));
    }
  }
}

ordered_json written(const std::string& text) { return text; }
ordered_json written(int number) { return number; }
ordered_json written(bool flag) { return flag; }
ordered_json written(Outcome outcome) { return codegen::text_of(outcome); }

// Further digits of a measurement are noise.
ordered_json written(double number) { return ordered_json::parse(fmt::format("{:.6g}", number)); }

// `first` names the member that says most.
ordered_json written(const Settings& settings, const char* first = "op") {
  constexpr std::size_t kExactDigits = 15;
  ordered_json::object_t object;
  if (settings.contains(first)) object[first] = nullptr;
  for (const auto& [name, text] : settings) {
    const bool is_number = !text.empty() && text.size() <= kExactDigits &&
                           text.find_first_not_of("0123456789") == std::string::npos &&
                           (text[0] != '0' || text == "0");
    const bool bare = is_number || text == "true" || text == "false";
    // A look-up by name takes linear time, and these names are known to differ.
    ordered_json& value = name == first ? object[first] : object.emplace_back(name, nullptr).second;
    value = bare ? ordered_json::parse(text) : ordered_json(text);
  }
  return object;
}

ordered_json written(const codegen::DeviceModel& model) {
  Settings fields = settings_of(model.profile);
  fields["name"] = model.name;
  return written(fields, "name");
}

ordered_json written(const std::vector<Trial>& trials);

template <class Struct>
ordered_json written_object(const Struct& source) {
  ordered_json object;
  members(source, [&](const char* name, const auto& member, bool required) {
    ordered_json value = written(member);
    // A value that is made from just a type is zero or empty.
    if (required || value != ordered_json(value.type())) object[name] = std::move(value);
  });
  return object;
}

ordered_json written(const std::vector<Trial>& trials) {
  ordered_json list = ordered_json::array();
  for (const Trial& trial : trials) list.push_back(written_object(trial));
  return list;
}

TuningTable parse(std::string_view text, SkippedMember skipped) {
  TuningTable table;
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) return table;
  const json root = parse_json(text, kDepth, skipped);
  if (root.contains("version") && root["version"] != 1 && root["version"] != kVersion)
    refuse("version", root["version"], "at most 2; a later format needs a later release of Kiln");
  codegen::require(root.contains("version") && root.contains("entries") && root.size() == 2,
                   R"(a tuning table is an object with just "version" and "entries")");
  read("entries", root["entries"], table);
  return table;
}

}  // namespace

TuningTable parse_table(std::string_view text) { return parse(text, {}); }

TuningTable parse_table_without_trials(std::string_view text) {
  return parse(text, {.name = "trials", .depth = 3});
}

std::string format_table(const TuningTable& table) {
  std::vector<std::string> entries(table.size());
  std::ranges::transform(table, entries.begin(), format_entry);
  return join_entries(entries);
}

std::string format_entry(const TuningEntry& entry) {
  return '\n' + written_object(entry).dump(-1, ' ', false, json::error_handler_t::replace);
}

std::string join_entries(std::span<const std::string> entries) {
  return fmt::format("{{\"version\":{},\"entries\":[{}\n]}}\n", kVersion, fmt::join(entries, ","));
}

}  // namespace kiln::runtime
