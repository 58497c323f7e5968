#include "codegen/any_problem.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>

namespace kiln::codegen {
namespace {

using Json = nlohmann::ordered_json;

// An expression such as 1-2 or 007 stays text.
Json value_of(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  const auto number = std::strtoll(text.c_str(), nullptr, 10);
  return std::to_string(number) == text ? Json(number) : Json(text);
}

std::set<std::string> kernels_of(const AnyProblem& call) {
  std::set<std::string> lines;
  for (const AnyProblem& part : call.parts()) lines.insert(part.manifest_line());
  return lines;
}

}  // namespace

Plan AnyProblem::plan(const DeviceProfile& profile, const Settings& config) const {
  if (std::optional<Plan> own = held_->plan(profile, config)) return std::move(*own);
  Plan all;
  for (const AnyProblem& part : parts()) {
    const Plan plan = part.plan(profile, config);
    all.launches.insert(all.launches.end(), plan.launches.begin(), plan.launches.end());
    for (const Field& field : plan.config) {
      if (std::ranges::count(all.config, field.name, &Field::name) == 0)
        all.config.push_back(field);
    }
  }
  return all;
}

std::vector<AnyProblem> AnyProblem::parts_and_companions() const {
  std::vector<AnyProblem> all = parts();
  for (const AnyProblem& companion : held_->companions()) {
    for (const AnyProblem& part : companion.parts()) all.push_back(part);
  }
  return all;
}

// What is stored leaves the others out, and so stays valid when an operator gains an option.
std::vector<Field> AnyProblem::present_fields() const {
  const Settings defaults = held_->defaults();
  std::vector<Field> fields = held_->fields();
  std::erase_if(fields, [&](const Field& field) {
    if (field.text.empty()) return true;
    return (field.text == "false" || field.text == "none") && defaults.contains(field.name) &&
           defaults.at(field.name) == field.text;
  });
  return fields;
}

Settings AnyProblem::key() const {
  Settings key = {{"op", std::string(held_->name())}};
  for (const Field& field : present_fields()) key[field.name] = field.text;
  return key;
}

std::string AnyProblem::manifest_line(const Settings& sizes) const {
  const Choices buckets = held_->buckets();
  Json line = {{"version", kManifestVersion}, {"op", held_->name()}};
  for (const Field& field : present_fields()) {
    if (!buckets.contains(field.name)) line[field.name] = value_of(field.text);
  }
  for (const auto& [name, text] : sizes) line[name] = value_of(text);
  return line.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::optional<AnyProblem> AnyProblem::equivalent(const Settings& fields) const try {
  for (const auto& [bucket, sizes] : held_->buckets()) {
    if (fields.contains(bucket)) return std::nullopt;
  }
  AnyProblem other = held_->with(fields);
  if (other.held_->widths() != held_->widths() || kernels_of(other) != kernels_of(*this))
    return std::nullopt;
  return other;
} catch (const std::invalid_argument&) {
  return std::nullopt;
}

}  // namespace kiln::codegen
