#include "runtime/support/file_lock.h"

#include <fcntl.h>

#include <cerrno>
#include <future>
#include <thread>
#include <utility>

namespace kiln::runtime {
namespace {

// Locks of this kind belong to the open file, so they also work between threads. Returns errno.
int set_lock(const FileDescriptor& file, std::uint32_t slot, short type) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = slot;
  range.l_len = 1;
  while (fcntl(file.get(), F_OFD_SETLKW, &range) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, std::uint32_t slot,
                   std::chrono::milliseconds patience)
    : file_(
          std::make_shared<const FileDescriptor>(path, O_RDWR | O_CREAT | O_NONBLOCK | O_NOFOLLOW)),
      slot_(slot) {
  // On a network file system even a request that should not wait can hang, so a thread makes it.
  std::packaged_task<int()> request(
      [file = file_, slot] { return set_lock(*file, slot, F_WRLCK); });
  std::future<int> answer = request.get_future();
  std::thread asker(std::move(request));
  if (answer.wait_for(patience) == std::future_status::timeout) {
    asker.detach();  // If it ever gets the lock, it closes the file and so releases it.
    throw_file_error("lock", path, ETIMEDOUT);
  }
  asker.join();
  if (const int error = answer.get(); error != 0) throw_file_error("lock", path, error);
}

// Closing the file would not do if a forked child still had it open.
FileLock::~FileLock() { set_lock(*file_, slot_, F_UNLCK); }

}  // namespace kiln::runtime
