// Users' own operators, by name: those that a program registers, and then those on a path.
#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/core/options.h"
#include "runtime/custom/operator.h"
#include "runtime/support/digest.h"
#include "runtime/support/once_map.h"

namespace kiln::runtime {

// Any number of threads may use one at once. Its operators last as long as it does.
class Catalog {
 public:
  // The path is read when a name is first needed.
  explicit Catalog(const Options& options)
      : path_(options.operator_path), trust_(options.cache_trust) {}

  // That of KILN_OPERATOR_PATH, for the command.
  static const Catalog& of_environment();

  // It takes the place of any that has its name. Throws std::invalid_argument for a built-in's.
  const CustomOperator& add(codegen::custom::Declaration declaration);

  // Throws std::invalid_argument with the fault in the folder of that name, or else with the
  // nearest name. Once it has found one, it takes no lock.
  const CustomOperator& at(std::string_view name) const;

  std::vector<const Operator*> all() const;

 private:
  void read_path() const;
  void read_folder(const std::filesystem::path& parent, const std::filesystem::path& folder) const;
  const CustomOperator& keep(codegen::custom::Declaration declaration) const;
  [[noreturn]] void reject_name(std::string_view name) const;

  const std::vector<std::filesystem::path> path_;
  const Trust trust_;

  mutable OnceMap<Digest, std::atomic<const CustomOperator*>, Digest::Hash> found_;
  mutable std::mutex mutex_;  // For the rest.
  mutable bool has_read_path_ = false;
  mutable std::deque<CustomOperator> kept_;
  mutable std::map<std::string, const CustomOperator*, std::less<>> named_;
  mutable std::map<std::string, std::string, std::less<>> faults_;  // By the folder's name.
};

}  // namespace kiln::runtime
