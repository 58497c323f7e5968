#include "runtime/tuning/table_file.h"

#include <fmt/format.h>

#include <chrono>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "runtime/support/file_lock.h"
#include "runtime/support/files.h"
#include "runtime/support/links.h"
#include "runtime/support/text.h"
#include "runtime/tuning/table_format.h"

namespace kiln::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::minutes kLockPatience(5);

// A server may be another user, whatever the umask of whoever tunes.
constexpr mode_t kNewFileMode = 0644;

constexpr const char* kIsSpecial = "it is not a regular file";

[[noreturn]] void refuse(const fs::path& file, std::string_view reason) {
  throw std::invalid_argument(
      fmt::format("cannot use the tuning table {}: {}", file.string(), reason));
}

// Gives the file's name to whatever `read` throws.
template <class Read>
auto reading(const fs::path& file, const Read& read) {
  try {
    return read();
  } catch (const std::system_error& error) {
    refuse(file, error.code() == std::errc::invalid_seek ? kIsSpecial : error.code().message());
  } catch (const std::invalid_argument& fault) {
    refuse(file, fault.what());
  }
}

}  // namespace

TuningTable read_table(const fs::path& file) {
  return reading(file, [&] {
    return parse_table(read_text(file, fs::is_fifo(file) ? Pipes::kRead : Pipes::kRefuse).utf8);
  });
}

TuningTable read_results(const fs::path& file) {
  return reading(file,
                 [&] { return parse_table_without_trials(read_text(file, Pipes::kRefuse).utf8); });
}

template <class Change>
void TableWriter::update(const Change& change) {
  if (fs::exists(file_) && !fs::is_regular_file(file_)) refuse(file_, kIsSpecial);
  const fs::path target = target_of(file_);
  // The lock has its own file, as each write replaces the table's.
  const FileLock lock(target.string() + ".lock", 0, kLockPatience);
  const bool exists = fs::exists(target);
  reading(file_, [&] {
    const std::string found = exists ? read_text(target, Pipes::kRefuse).utf8 : "";
    // Forgotten, so that a change that fails to be written is not taken for the file's.
    if (std::exchange(last_written_, std::nullopt) == found) return;
    table_ = parse_table(found);
    texts_.assign(table_.size(), "");
  });
  change();
  for (std::size_t i = 0; i < table_.size(); ++i) {
    if (texts_[i].empty()) texts_[i] = format_entry(table_[i]);
  }
  std::string text = join_entries(texts_);
  if (text.size() > kMaxTextBytes)
    refuse(file_, "it would outgrow the limit of 16 MiB, so it is unchanged; start another table");
  AtomicFile output(target, exists ? std::nullopt : std::optional(kNewFileMode));
  output.write(text);
  output.commit();
  last_written_ = std::move(text);
}

void TableWriter::merge_in(const TuningTable& entries) {
  const std::vector<std::size_t> changed = merge(table_, entries);
  texts_.resize(table_.size());
  for (const std::size_t index : changed) texts_[index].clear();
}

void TableWriter::add(const TuningTable& entries) {
  update([&] { merge_in(entries); });
}

TuningTable add_to_table(const fs::path& file, const TuningTable& entries) {
  TableWriter writer(file);
  writer.add(entries);
  return writer.table();
}

}  // namespace kiln::runtime
