// A problem of any operator, for code that serves all of them alike. A Problem struct has:
//
//   kOperator              its operator's name
//   fields()               as in fields.h; a field whose type has kSizes is a bucket
//   canonical()            its one spelling
//   fallback()             the canonical problem that serves its calls at any alignment
//   plan(profile, config)  which must also work for a profile with no clusters
//   parts()                only if its calls pose other problems in its place: those
//
// A call may be given the plan of its fallback, or one made for another number of multiprocessors.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"

namespace kiln::codegen {

inline constexpr int kManifestVersion = 1;

template <class Problem>
Choices buckets_of() {
  Choices buckets;
  const Problem defaults{};
  Problem::fields(defaults, [&]<class T>(const char* name, const T&, const char* /*help*/) {
    if constexpr (requires { T::kSizes; }) {
      for (const auto size : T::kSizes) buckets[name].push_back(std::to_string(size));
    }
  });
  return buckets;
}

class AnyProblem {
 public:
  // `problem` must be canonical.
  template <class Problem>
  explicit AnyProblem(const Problem& problem)
      : plan_([problem](const DeviceProfile& profile, const Settings& config) {
          return problem.plan(profile, config);
        }),
        fallback_([problem] { return AnyProblem(problem.fallback()); }),
        manifest_line_([problem] {
          return line_for(Problem::kOperator, describe(problem), settings_of(Problem{}),
                          buckets_of<Problem>());
        }),
        key_([problem] {
          return key_for(Problem::kOperator, describe(problem), settings_of(Problem{}));
        }) {
    if constexpr (requires { problem.parts(); }) {
      parts_ = [problem] {
        const auto parts = problem.parts();
        return std::vector<AnyProblem>(parts.begin(), parts.end());
      };
    }
  }

  Plan plan(const DeviceProfile& profile, const Settings& config) const {
    return plan_(profile, config);
  }

  AnyProblem fallback() const { return fallback_(); }

  // JSON that stands for this problem in every bucket.
  std::string manifest_line() const { return manifest_line_(); }

  // "op" and the fields, buckets included, but for options that are absent.
  Settings key() const { return key_(); }

  // The problems that a runtime meets when this one is called.
  std::vector<AnyProblem> parts() const { return parts_ ? parts_() : std::vector{*this}; }

 private:
  static Settings key_for(std::string_view op, std::span<const Field> fields,
                          const Settings& defaults);
  static std::string line_for(std::string_view op, std::span<const Field> fields,
                              const Settings& defaults, const Choices& buckets);

  std::function<Plan(const DeviceProfile&, const Settings&)> plan_;
  std::function<AnyProblem()> fallback_;
  std::function<std::string()> manifest_line_;
  std::function<Settings()> key_;
  std::function<std::vector<AnyProblem>()> parts_;
};

}  // namespace kiln::codegen
