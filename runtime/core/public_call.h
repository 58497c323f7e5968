// A manifest records the call that a program makes, and not the problems that this poses on the
// way, which a later release may pose differently.
#pragma once

#include <cstdint>
#include <string>

#include "codegen/any_problem.h"

namespace kiln::runtime {

// The size for the tuner of a call whose row count is a bucket.
inline constexpr const char* kTypicalRows = "typical_rows";

// What tells a warm call that it must be recorded again, with no need to describe it.
struct CallSize {
  std::int64_t work = 0;    // In any unit.
  std::int64_t widths = 0;  // Any number that follows from the widths that its problem leaves out.
};

struct ManifestEntry {
  codegen::AnyProblem call;
  codegen::Settings sizes = {};  // For the tuner, where the call's own fields have no room.

  std::string line() const { return call.manifest_line(sizes); }
};

// Of a call that poses just this problem, whose `rows` is a bucket.
template <class Problem>
ManifestEntry entry_with_rows(const Problem& problem, std::int64_t rows) {
  return {codegen::AnyProblem(problem), {{kTypicalRows, codegen::text_of(rows)}}};
}

// While one lasts, the problems that its thread poses belong to it. One that is made within
// another, as a jagged loss makes the dense one, counts for nothing.
class PublicCall {
 public:
  // `describe` returns a ManifestEntry, and is called only to record the call or to report a miss.
  // It must outlive this.
  template <class Describe>
  explicit PublicCall(const Describe& describe)
      : context_(&describe), describe_([](const void* context) -> ManifestEntry {
          return (*static_cast<const Describe*>(context))();
        }) {
    enter();
  }
  template <class Describe>
  explicit PublicCall(const Describe&&) = delete;
  PublicCall(const PublicCall&) = delete;
  PublicCall& operator=(const PublicCall&) = delete;
  ~PublicCall();

  // That of this thread's call, or with none that of the problem itself.
  static ManifestEntry entry_for(const codegen::AnyProblem& problem);

  // It tells the C function of this thread's call from the others.
  static const void* function();

 private:
  void enter() const;

  const void* context_;
  ManifestEntry (*describe_)(const void* context);
};

}  // namespace kiln::runtime
