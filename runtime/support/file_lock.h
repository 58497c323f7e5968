#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "runtime/support/files.h"

namespace kiln::runtime {

// Excludes other threads and processes. The system releases it if its holder dies.
class FileLock {
 public:
  // A file, which is created if need be, has a lock for each `slot`. Throws std::system_error if
  // the file system has no locks, or this one is not to be had within `patience`. The file may
  // not be a link, which anyone who shares its folder could have planted.
  FileLock(const std::filesystem::path& path, std::uint32_t slot,
           std::chrono::milliseconds patience);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  std::shared_ptr<const FileDescriptor> file_;
  std::uint32_t slot_;
};

}  // namespace kiln::runtime
