#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "codegen/any_problem.h"
#include "runtime/support/digest.h"
#include "runtime/support/log.h"
#include "runtime/support/once_map.h"
#include "runtime/tuning/entry.h"

namespace kiln::runtime {

// Why the entry's configuration cannot serve its problem. Empty if it can.
std::string refusal_of(const TuningEntry& entry, const codegen::AnyProblem& problem);

// The tuning tables of a runtime. They are read once, so that a size query and the call that
// follows it see the same entries.
class Tuning {
 public:
  struct Verdict {
    const TuningEntry* entry;
    std::string table;
    std::string objection;  // Why it is ignored. Empty if it is used.
  };

  static constexpr const char* kBuiltinName = "the built-in table";

  explicit Tuning(const Log& log, codegen::GemmRoute gemm = codegen::GemmRoute::kAuto)
      : log_(log), gemm_(gemm) {}

  // Earlier tables take precedence. A file that cannot be used is logged, and never fails a call.
  void add(const std::string& name, TuningTable table);
  void add_file(const std::filesystem::path& file);
  void add_fault(std::string why) { log_.warn(faults_.emplace_back(std::move(why))); }

  // It comes after all others, and is not called until an entry is looked for.
  void add_builtin(const TuningTable& (*table)()) { builtin_ = table; }

  bool empty() const { return entries_.empty() && (builtin_ == nullptr || builtin_().empty()); }

  // The tables that have been read, in order, and why each of the others could not be.
  std::vector<std::string> names() const;
  const std::vector<std::string>& faults() const { return faults_; }

  // On each entry for the problem. At most one is used for each model that `model` stands for.
  std::vector<Verdict> review(const codegen::AnyProblem& problem,
                              const codegen::DeviceModel& model) const;

  // Those that are used. If none is the user's own, it logs why the user's are not.
  std::vector<const TuningEntry*> consult(const codegen::AnyProblem& problem,
                                          const codegen::DeviceModel& model) const;

  // Whether consult() has ever found one.
  bool has_served() const { return has_served_; }

  // The problem's tuned plans on every device, for a size query, which opens none. `fields` stand
  // for the problem. Only the first query calls make_problem(), allocates or takes a lock.
  template <class Problem, class Make>
  const std::vector<codegen::Plan>& plans_for(const codegen::PackedFields& fields,
                                              const Make& make_problem) const {
    const Digest key = Digest::of(
        {Problem::kOperator, {reinterpret_cast<const char*>(fields.data()), sizeof fields}});
    return plans_.get(key, [&] { return all_plans(codegen::AnyProblem(make_problem())); });
  }

 private:
  struct Held {
    TuningEntry entry;
    std::string table;
  };

  std::unique_ptr<std::vector<codegen::Plan>> all_plans(const codegen::AnyProblem& problem) const;

  const Log& log_;
  const codegen::GemmRoute gemm_;
  std::multimap<codegen::Settings, Held> entries_;  // By problem, and then in order of precedence.
  const TuningTable& (*builtin_)() = nullptr;
  std::vector<std::string> names_;
  std::vector<std::string> faults_;
  mutable OnceMap<Digest, std::vector<codegen::Plan>, Digest::Hash> plans_;
  mutable std::atomic<bool> has_served_ = false;
};

}  // namespace kiln::runtime
