#pragma once

#include <string>
#include <string_view>

#include "outlet.h"
#include "takt/core/status.h"

namespace takt {

// A file or pipe that whole lines are appended to. It follows its path when the file is rotated.
class LogFile {
 public:
  explicit LogFile(std::string path) : path_(std::move(path)) {}
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile();

  // Does nothing while the path still names the open file.
  Status open();
  // Leaves in `lines` what could not be written.
  Status append(std::string_view& lines, const Patience& patience);

 private:
  Status write_all(std::string_view& text, const Patience& patience);
  Status fault() const;

  std::string path_;
  int file_ = -1;
  bool line_cut_ = false;
};

}  // namespace takt
