#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "codegen/any_problem.h"
#include "runtime/support/log.h"
#include "runtime/tuning/entry.h"

namespace kiln::runtime {

// Why the entry's configuration cannot serve its problem. Empty if it can.
std::string refusal_of(const TuningEntry& entry, const codegen::AnyProblem& problem);

// The tuning tables of a runtime. They are read once.
class Tuning {
 public:
  struct Verdict {
    const TuningEntry* entry;
    std::string table;
    std::string objection;      // Why it is ignored. Empty if it is used.
    bool is_outranked = false;  // Nothing is wrong with it, but another takes precedence.
  };

  static constexpr const char* kBuiltinName = "the built-in table";

  explicit Tuning(const Log& log, codegen::GemmRoute gemm = codegen::GemmRoute::kAuto)
      : log_(log), gemm_(gemm) {}

  // Of the entries for a problem, the latest takes precedence, and then that of the earlier table.
  // A file that cannot be used is logged, and never fails a call.
  void add(const std::string& name, TuningTable table);
  void add_file(const std::filesystem::path& file);
  void add_fault(std::string why) { log_.warn(faults_.emplace_back(std::move(why))); }

  // It comes after all others, and is not called until an entry is looked for.
  void add_builtin(const TuningTable& (*table)()) { builtin_ = table; }

  bool empty() const { return entries_.empty() && (builtin_ == nullptr || builtin_().empty()); }

  // The tables that have been read, in order, and why each of the others could not be.
  std::vector<std::string> names() const;
  const std::vector<std::string>& faults() const { return faults_; }

  // Those of every table but the built-in one, in the order of their problems.
  TuningTable own_entries() const;

  // On each entry for the problem. At most one is used for each model that `model` stands for.
  std::vector<Verdict> review(const codegen::AnyProblem& problem,
                              const codegen::DeviceModel& model) const;

  // Those that are used. If none is the user's own, it notes why the user's are not.
  std::vector<const TuningEntry*> consult(const codegen::AnyProblem& problem,
                                          const codegen::DeviceModel& model) const;

  // Their configurations and then those of the outranked, for when a table's kernels are absent.
  // It ends where an entry says that the default is best.
  std::vector<codegen::Settings> winners(const codegen::AnyProblem& problem,
                                         const codegen::DeviceModel& model) const;

  // Whether consult() has ever found one.
  bool has_served() const { return has_served_; }

  // One line for each reason why a table or an entry of the user's has been of no use so far.
  std::vector<std::string> notes() const;
  void note_absent_kernels(const TuningEntry& entry) const;

 private:
  struct Held {
    TuningEntry entry;
    std::string table;
  };

  std::vector<Verdict> consult_all(const codegen::AnyProblem& problem,
                                   const codegen::DeviceModel& model) const;
  void note(const std::string& topic, const std::string& message) const;

  const Log& log_;
  const codegen::GemmRoute gemm_;
  std::multimap<codegen::Settings, Held> entries_;  // By problem, and then in order of precedence.
  const TuningTable& (*builtin_)() = nullptr;
  std::vector<std::string> names_;
  std::vector<std::string> faults_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::string> notes_;  // By topic.
  mutable std::atomic<bool> has_served_ = false;
};

}  // namespace kiln::runtime
