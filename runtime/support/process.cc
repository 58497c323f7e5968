#include "runtime/support/process.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include "runtime/support/files.h"

namespace kiln::runtime {
namespace {

constexpr std::chrono::milliseconds kSlice(100);

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1, nullptr);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  std::vector<std::string> all;
  all.reserve(variables.size());
  for (const auto& [name, value] : variables) all.emplace_back(name).append("=").append(value);
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string text = *variable;
    if (!variables.contains(text.substr(0, text.find('=')))) all.push_back(text);
  }
  return all;
}

}  // namespace

Process::Process(std::vector<std::string> words,
                 const std::map<std::string, std::string>& variables) {
  std::vector<std::string> environment = environment_with(variables);
  const std::vector<char*> word_list = pointers_to(words);
  const std::vector<char*> variable_list = pointers_to(environment);
  // Unlike a pipe, a socket can be written to after its reader's death without a signal.
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_file_error("run", words.at(0));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  const int error =
      posix_spawnp(&id_, word_list[0], &actions, nullptr, word_list.data(), variable_list.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  throw_file_error("run", words[0], error);
}

Process::~Process() {
  if (id_ != 0) kill(id_, SIGKILL);
  wait();
  close(socket_);
}

void Process::write_line(std::string_view line) const {
  const std::string text = std::string(line) + '\n';
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t count = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    if (count > 0) rest.remove_prefix(count);
  }
}

std::optional<std::string> Process::read_line(Seconds patience) {
  while (unread_.find('\n') == std::string::npos) {
    if (output_has_ended_ || patience <= Seconds::zero()) return std::nullopt;
    // It counts slices and not the clock, so that time for which both are suspended is no silence.
    pollfd waiting{socket_, POLLIN, 0};
    const int ready = poll(&waiting, 1, kSlice.count());
    if (ready == 0) patience -= kSlice;
    if (ready <= 0) continue;
    std::array<char, 4096> piece{};
    const ssize_t count = read(socket_, piece.data(), piece.size());
    if (count > 0) {
      unread_.append(piece.data(), count);
    } else if (count == 0 || errno != EINTR) {
      output_has_ended_ = true;
      if (!unread_.empty()) unread_ += '\n';
    }
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

int Process::wait() {
  const pid_t id = std::exchange(id_, 0);
  if (id == 0) return -1;
  int status = 0;
  while (waitpid(id, &status, 0) < 0) {
    if (errno != EINTR) return -1;
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace kiln::runtime
