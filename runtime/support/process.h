#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::runtime {

// Another program, spoken to in lines. Its output and its errors arrive together.
class Process {
 public:
  using Seconds = std::chrono::duration<double>;

  // The first of `words` is the program, which is looked up on PATH unless it has a slash.
  // `variables` go before this process's own. Throws std::system_error.
  explicit Process(std::vector<std::string> words,
                   const std::map<std::string, std::string>& variables = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();  // Kills it.

  // If the program has ended, this does nothing, and read_line() tells.
  void write_line(std::string_view line) const;

  // Nothing if its output has ended, or if it stays silent for longer than `patience`.
  std::optional<std::string> read_line(Seconds patience = Seconds::max());

  bool output_has_ended() const { return output_has_ended_; }

  // Waits for its end. The exit status, or 128 and the number of a signal, or -1 if another part of
  // this process took that.
  int wait();

 private:
  pid_t id_ = 0;  // 0 once it has been waited for.
  int socket_ = -1;
  std::string unread_;
  bool output_has_ended_ = false;
};

}  // namespace kiln::runtime
