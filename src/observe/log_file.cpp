#include "log_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "takt/core/quote.h"

namespace takt {

LogFile::~LogFile() {
  if (file_ >= 0) close(file_);
}

Status LogFile::open() {
  struct stat named{};
  struct stat held{};
  if (stat(path_.c_str(), &named) == 0 && fstat(file_, &held) == 0 && named.st_dev == held.st_dev &&
      named.st_ino == held.st_ino) {
    return {};
  }
  // Without O_NONBLOCK a pipe that nobody reads would keep the server from stopping.
  const int file =
      ::open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0640);
  if (file < 0) return fault();
  if (file_ >= 0) close(file_);
  file_ = file;
  return {};
}

Status LogFile::append(std::string_view& lines, const Patience& patience) {
  TAKT_RETURN_IF_ERROR(open());
  std::string_view newline = line_cut_ ? "\n" : "";
  TAKT_RETURN_IF_ERROR(write_all(newline, patience));
  return write_all(lines, patience);
}

Status LogFile::write_all(std::string_view& text, const Patience& patience) {
  while (!text.empty()) {
    const ssize_t written = write(file_, text.data(), text.size());
    if (written > 0) {
      line_cut_ = text[written - 1] != '\n';
      text.remove_prefix(written);
    } else if ((errno != EAGAIN && errno != EINTR) || patience.spent()) {
      return fault();
    } else {
      pollfd writable{.fd = file_, .events = POLLOUT};
      poll(&writable, 1, 100);
    }
  }
  return {};
}

Status LogFile::fault() const {
  const std::string reason = std::generic_category().message(errno);
  return invalid_argument("request-log: cannot write to " + quote(path_) + ": " + reason);
}

}  // namespace takt
