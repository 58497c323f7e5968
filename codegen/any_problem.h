// A problem of any operator, for code that serves all of them alike. A Problem struct has:
//
//   kOperator              its operator's name
//   fields()               as in fields.h; a field whose type has kSizes is a bucket
//   canonical()            its one spelling
//   fallback()             the canonical problem that serves its calls at any alignment
//   last_resort()          if strides or extents of 1 change its kernels: one that serves them all
//   companions()           if there are any: others that its calls may pose, not worth tuning
//   plan(profile, config)  which must also work for a profile with no clusters
//
// A call may be given the plan of its fallback or last resort, or one made for another number of
// multiprocessors.
//
// A struct may instead stand for a public call that poses several problems. In place of the last
// three it then has:
//
//   parts()                those problems
//   size()                 if its fields hold a tuner's example: how large that is, in any unit
//   widths()               those that its parts leave out, as a later release's parts may not
//
// One that serves several operators has name() and defaults(), for kOperator and Problem{}.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codegen/device_profile.h"
#include "codegen/fields.h"
#include "codegen/plan.h"

namespace kiln::codegen {

inline constexpr int kManifestVersion = 2;

template <class Problem>
Choices buckets_of(const Problem& problem) {
  Choices buckets;
  Problem::fields(problem, [&]<class T>(const char* name, const T&, const char* /*help*/) {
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
  explicit AnyProblem(const Problem& problem) : held_(std::make_shared<Held<Problem>>(problem)) {}

  // For a call, the launches of all its parts.
  Plan plan(const DeviceProfile& profile, const Settings& config) const;

  // Not for a call.
  AnyProblem fallback() const { return held_->fallback().value_or(*this); }
  std::optional<AnyProblem> last_resort() const { return held_->last_resort(); }

  // The problems that a runtime meets when this one is called, and those with its companions.
  std::vector<AnyProblem> parts() const { return held_->parts().value_or(std::vector{*this}); }
  std::vector<AnyProblem> parts_and_companions() const;

  double size() const { return held_->size(); }

  // "op" and the fields, buckets included, but for options that are absent.
  Settings key() const;

  // JSON that stands for this problem in every bucket. `sizes` add to its fields, or replace them.
  std::string manifest_line(const Settings& sizes = {}) const;

  // The problem that has these fields, if that has this one's widths, and its very kernels in every
  // bucket.
  std::optional<AnyProblem> equivalent(const Settings& fields) const;

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::string_view name() const = 0;
    virtual std::vector<Field> fields() const = 0;
    virtual Settings defaults() const = 0;
    virtual Choices buckets() const = 0;
    virtual AnyProblem with(const Settings& fields) const = 0;
    virtual std::optional<Plan> plan(const DeviceProfile&, const Settings&) const = 0;
    virtual std::optional<AnyProblem> fallback() const = 0;
    virtual std::optional<AnyProblem> last_resort() const = 0;
    virtual std::optional<std::vector<AnyProblem>> parts() const = 0;
    virtual std::vector<AnyProblem> companions() const = 0;
    virtual double size() const = 0;
    virtual std::vector<std::int64_t> widths() const = 0;
  };

  template <class Problem>
  struct Held;

  std::vector<Field> present_fields() const;

  std::shared_ptr<const Interface> held_;
};

template <class Problem>
struct AnyProblem::Held final : Interface {
  explicit Held(Problem given) : problem(std::move(given)) {}

  Problem blank() const {
    if constexpr (requires { problem.defaults(); }) {
      return problem.defaults();
    } else {
      return {};
    }
  }

  std::string_view name() const override {
    if constexpr (requires { problem.name(); }) {
      return problem.name();
    } else {
      return Problem::kOperator;
    }
  }

  std::vector<Field> fields() const override { return describe(problem); }
  Settings defaults() const override { return settings_of(blank()); }
  Choices buckets() const override { return buckets_of(problem); }

  AnyProblem with(const Settings& fields) const override {
    return AnyProblem(with_settings(blank(), fields).canonical());
  }

  std::optional<Plan> plan([[maybe_unused]] const DeviceProfile& profile,
                           [[maybe_unused]] const Settings& config) const override {
    if constexpr (!requires { problem.parts(); }) return problem.plan(profile, config);
    return std::nullopt;
  }

  std::optional<AnyProblem> fallback() const override {
    if constexpr (!requires { problem.parts(); }) return AnyProblem(problem.fallback());
    return std::nullopt;
  }

  std::optional<AnyProblem> last_resort() const override {
    if constexpr (requires { problem.last_resort(); }) return AnyProblem(problem.last_resort());
    return std::nullopt;
  }

  std::optional<std::vector<AnyProblem>> parts() const override {
    if constexpr (requires { problem.parts(); }) return problem.parts();
    return std::nullopt;
  }

  std::vector<AnyProblem> companions() const override {
    if constexpr (requires { problem.companions(); }) return problem.companions();
    return {};
  }

  std::vector<std::int64_t> widths() const override {
    if constexpr (requires { problem.widths(); }) return problem.widths();
    return {};
  }

  double size() const override {
    if constexpr (requires { problem.size(); }) return problem.size();
    return 0;
  }

  Problem problem;
};

}  // namespace kiln::codegen
