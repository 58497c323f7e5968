#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cache/entry.h"
#include "runtime/cache/trust.h"

namespace kiln::runtime {

// One layer of the cache: a folder for each key, and in it a file for each compiler version. It
// knows the layout and who may be trusted. Failures are std::system_error.
class CacheDirectory {
 public:
  struct File {
    std::filesystem::path path;
    std::uint64_t bytes;
    std::filesystem::file_time_type last_used;
    bool is_temporary;
  };

  // If anyone can write to `given`, the layer is this user's own folder inside it. A
  // personal layer, and the folders above it, are made no more open than the umask allows.
  explicit CacheDirectory(const std::filesystem::path& given, Trust trust = {},
                          bool is_personal = false);

  const std::filesystem::path& path() const { return path_; }
  bool is_private_folder() const { return is_private_folder_; }
  std::filesystem::path lock_file() const { return path_ / ".kiln.lock"; }
  std::filesystem::path ledger_file() const { return path_ / ".kiln.size"; }
  std::filesystem::path tuning_table() const { return path_ / "tuning.json"; }

  // Why nothing in the layer may be used or changed, or why one of its files may not. Empty if it
  // may. The folders above do not matter: whatever their owners put in its place is theirs.
  std::string objection() const;
  std::string objection_to(const std::filesystem::path& file) const;

  // Throws if there is an objection to the layer.
  void check_trusted() const;

  // In an order that every process agrees on, latest compiler first.
  std::vector<std::filesystem::path> variants(const std::string& key) const;

  // Throws BadEntry if the file is unreadable, damaged, misplaced or not trusted.
  Entry read(const std::filesystem::path& file) const;

  // All else that these two make is readable by all and writable by its owner, whatever the umask.
  void create() const;
  std::uint64_t write(const Entry& entry, std::string_view variant) const;  // Returns its size.

  // Calls load an entry through a link, but nothing is removed through one.
  enum class Links : std::uint8_t { kSkip, kFollow };

  // The files that Kiln made, least recently used first.
  std::vector<File> files(Links links = Links::kSkip) const;

  // Removes the key's folder too, if that leaves it empty.
  static void remove(const File& file);

 private:
  std::filesystem::path path_;
  Trust trust_;
  bool is_private_folder_;
  bool is_personal_;
};

}  // namespace kiln::runtime
