#include "runtime/support/text.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "runtime/support/files.h"
#include "runtime/support/reject.h"

namespace kiln::runtime {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// Stops soon after the limit.
std::string read_bytes(const std::filesystem::path& path, Pipes pipes) {
  if (pipes == Pipes::kRefuse) {
    const InputFile file(path);
    return file.read(0, std::min(file.size(), kMaxTextBytes + 1));
  }
  const FileDescriptor file(path, O_RDONLY);
  std::string bytes;
  std::array<char, 4096> chunk{};
  while (bytes.size() <= kMaxTextBytes) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw_file_error("read", path);
    if (count > 0) bytes.append(chunk.data(), static_cast<std::size_t>(count));
  }
  return bytes;
}

// iconv takes the byte order from the mark, and drops it.
std::string from_utf16(std::string& bytes) {
  std::string utf8(bytes.size() / 2 * 3, '\0');
  char* input = bytes.data();
  char* output = utf8.data();
  std::size_t unread = bytes.size();
  std::size_t room = utf8.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    reject("it is in UTF-16, for which this system's iconv has no module; save it as UTF-8");
  iconv(converter, &input, &unread, &output, &room);
  iconv_close(converter);
  if (unread > 0) reject("it is not valid UTF-16 at byte {}", bytes.size() - unread + 1);
  utf8.resize(utf8.size() - room);
  return utf8;
}

}  // namespace

Text read_text(const std::filesystem::path& file, Pipes pipes) {
  std::string text = read_bytes(file, pipes);
  if (text.size() > kMaxTextBytes)
    reject("it is larger than the limit of {} MiB", kMaxTextBytes >> 20);
  const bool is_utf16 = text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff");
  if (is_utf16) text = from_utf16(text);
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  if (text.find('\0') != std::string::npos)
    reject("it holds a NUL, so it is not text in UTF-8, or in UTF-16 with a byte order mark");
  return {std::move(text), is_utf16};
}

}  // namespace kiln::runtime
