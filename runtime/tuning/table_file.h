// A tuning table on disk. A file that is no table is std::invalid_argument, with its name.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/tuning/entry.h"

namespace kiln::runtime {

// It may be a pipe.
TuningTable read_table(const std::filesystem::path& file);

// For a runtime, which must not wait: it refuses a pipe, and passes over the trials.
TuningTable read_results(const std::filesystem::path& file);

// Merges entries into a file, which is made if need be. Any number of processes may do so at once.
// It parses the file again only if another has changed it, and formats only what it changes itself.
// Its methods throw std::system_error if the file cannot be written.
class TableWriter {
 public:
  explicit TableWriter(std::filesystem::path file) : file_(std::move(file)) {}

  // What the file held after the last change.
  const TuningTable& table() const { return table_; }

  void add(const TuningTable& entries);

 private:
  template <class Change>
  void update(const Change& change);
  void merge_in(const TuningTable& entries);

  std::filesystem::path file_;
  std::optional<std::string> last_written_;
  TuningTable table_;
  std::vector<std::string> texts_;  // Of each entry, or empty if that has yet to be formatted.
};

// TableWriter::add(), once. Returns what the file then holds.
TuningTable add_to_table(const std::filesystem::path& file, const TuningTable& entries);

}  // namespace kiln::runtime
