#include "runtime/ops/catalog.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <system_error>
#include <utility>

#include "runtime/custom/reader.h"
#include "runtime/ops/registry.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

bool is_operator(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / kDeclarationFile, unreadable);
}

// `kiln bench` has a "runtime", and the embedded headers are in "templates".
bool is_taken(std::string_view name) {
  return name == "runtime" || name == "templates" ||
         std::ranges::count(all_operators(), name, &Operator::name) > 0;
}

}  // namespace

const Catalog& Catalog::of_environment() {
  // A bad option that it does not need should not stop `kiln --help`.
  const bool has_path = std::getenv("KILN_OPERATOR_PATH") != nullptr;
  static const Catalog catalog(has_path ? Options::resolve_operators({}) : Options{});
  return catalog;
}

const CustomOperator& Catalog::add(codegen::custom::Declaration declaration) {
  const std::scoped_lock lock(mutex_);
  const CustomOperator& op = keep(std::move(declaration));
  named_[std::string(op.name())] = &op;
  if (auto* const found = found_.find(Digest::of({op.name()}))) *found = &op;
  return op;
}

const CustomOperator& Catalog::at(std::string_view name) const {
  const Digest key = Digest::of({name});
  if (const auto* const found = found_.find(key)) return **found;
  const std::scoped_lock lock(mutex_);
  if (!named_.contains(name)) read_path();
  const auto named = named_.find(name);
  if (named == named_.end()) reject_name(name);
  return *found_.get(
      key, [&] { return std::make_unique<std::atomic<const CustomOperator*>>(named->second); });
}

std::vector<const Operator*> Catalog::all() const {
  const std::scoped_lock lock(mutex_);
  read_path();
  std::vector<const Operator*> operators;
  operators.reserve(named_.size());
  for (const auto& [name, op] : named_) operators.push_back(op);
  return operators;
}

void Catalog::read_path() const {
  if (std::exchange(has_read_path_, true)) return;
  for (const fs::path& place : path_) {
    if (is_operator(place)) {
      read_folder(place, place.has_filename() ? place : place.parent_path());
      continue;
    }
    std::error_code error;
    const std::set<fs::path> folders(fs::directory_iterator(place, error), {});
    if (error) faults_[place] = fmt::format("cannot list {}: {}", place.string(), error.message());
    for (const fs::path& folder : folders) {
      if (is_operator(folder)) read_folder(place, folder);
    }
  }
}

// A fault in one folder does not hide the others, but it does hide a later one of its name.
void Catalog::read_folder(const fs::path& parent, const fs::path& folder) const {
  try {
    if (const std::string objection = trust_.objection_to(parent); !objection.empty())
      reject("{} is not trusted: {}", folder.string(), objection);
    codegen::custom::Declaration declaration = read_operator(folder, &trust_);
    if (named_.contains(declaration.name) || faults_.contains(declaration.name)) return;
    const CustomOperator& op = on_behalf_of((folder / kDeclarationFile).string(), [&]() -> auto& {
      return keep(std::move(declaration));
    });
    named_.emplace(op.name(), &op);
  } catch (const std::invalid_argument& fault) {
    faults_.emplace(folder.filename(), fault.what());
  }
}

const CustomOperator& Catalog::keep(codegen::custom::Declaration declaration) const {
  if (is_taken(declaration.name)) reject("name: Kiln itself uses {}", declaration.name);
  return kept_.emplace_back(std::move(declaration));
}

void Catalog::reject_name(std::string_view name) const try {
  std::vector<std::string> names;
  for (const Operator* op : all_operators()) names.emplace_back(op->name());
  for (const auto& [known, op] : named_) names.push_back(known);
  codegen::reject_unknown("operator", name, names);
} catch (const std::invalid_argument& unknown) {
  if (faults_.empty()) throw;
  if (const auto fault = faults_.find(name); fault != faults_.end()) reject("{}", fault->second);
  reject("{}. A folder was passed over: {}", unknown.what(), faults_.begin()->second);
}

}  // namespace kiln::runtime
