#include "src/backend/cuda/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace takt::cuda {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr size_t kMaxOutputBytes = 1 << 16;

Status cannot_start(const std::string& program, int error) {
  return unavailable("cannot start " + program + ": " + std::generic_category().message(error));
}

Result<pid_t> spawn(std::vector<std::string>& command, int output) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  // A child that hangs must not keep the server's ports.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return cannot_start(command[0], error);
  return child;
}

// The pipe closes when the child ends.
Result<std::string> read_to_end(int input, Duration limit,
                                const std::function<bool()>& keep_going) {
  const TimePoint end = Clock::now() + limit;
  std::string text;
  while (Clock::now() < end) {
    if (keep_going && !keep_going()) return cancelled("stopped");
    pollfd wanted{.fd = input, .events = POLLIN};
    if (poll(&wanted, 1, kPollMilliseconds) <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(input, bytes.data(), bytes.size());
    if (count == 0) return text;
    if (count > 0 && text.size() < kMaxOutputBytes) text.append(bytes.data(), count);
  }
  return deadline_exceeded("the check did not end within its time limit");
}

}  // namespace

Result<std::string> run_child(std::vector<std::string> command, Duration limit,
                              const std::function<bool()>& keep_going) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return cannot_start(command[0], errno);
  const Result<pid_t> child = spawn(command, ends[1]);
  close(ends[1]);
  Result<std::string> output =
      child.ok() ? read_to_end(ends[0], limit, keep_going) : child.status();
  close(ends[0]);
  if (!child.ok()) return output;

  if (!output.ok()) kill(*child, SIGKILL);
  int ending = 0;
  while (waitpid(*child, &ending, 0) < 0 && errno == EINTR) {
  }
  if (!output.ok() || ending == 0) return output;
  return internal_error(WIFSIGNALED(ending)
                            ? "the check died of signal " + std::to_string(WTERMSIG(ending))
                            : "the check exited with code " + std::to_string(WEXITSTATUS(ending)));
}

}  // namespace takt::cuda
