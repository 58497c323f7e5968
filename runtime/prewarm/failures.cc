#include "runtime/prewarm/failures.h"

#include <fmt/format.h>

#include "runtime/support/error.h"

namespace kiln::runtime {

void Failures::add(const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  first_.try_emplace({failure.line, failure.arch}, failure);
}

std::vector<Failure> Failures::in_order() const {
  std::vector<Failure> failures;
  failures.reserve(first_.size());
  for (const auto& [place, failure] : first_) failures.push_back(failure);
  return failures;
}

std::string text_of(const Failure& failure, const Manifest& manifest) {
  return fmt::format("{}, line {}: {}", manifest.name, failure.line, failure.message);
}

void throw_if_any(std::span<const Failure> failures, const Manifest& manifest) {
  if (failures.empty()) return;
  std::vector<std::string> reports;
  for (const Failure& failure : failures) reports.push_back(text_of(failure, manifest));
  throw Error(failures[0].status, fmt::format("{}", fmt::join(reports, "\n")));
}

}  // namespace kiln::runtime
