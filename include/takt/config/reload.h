#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "takt/config/load.h"

namespace takt {

// What an edit of the config file means to a running server.
struct Reload {
  LoadedSettings next;                     // the running settings, with the edit's live ones
  std::vector<std::string> changed;        // "max-num-seqs 256 -> 8"
  std::vector<std::string> needs_restart;  // keys that differ from the running ones
  std::vector<std::string> masked;         // "max-num-seqs is set by --max-num-seqs"
};

struct Ceilings {
  int32_t seqs = 0;
  int32_t batched_tokens = 0;
};

// Refuses an edit that passes the ceilings with which the server started.
Result<Reload> plan_reload(const LoadedSettings& running, const LoadedSettings& edited,
                           const Ceilings& ceilings);

// Notices that a path's content has changed, whether by a write, a rename or the swap of a symbolic
// link anywhere along it.
class FileWatch {
 public:
  explicit FileWatch(std::optional<std::string> path);

  // True once for each change, when two calls in a row have seen the same: a file that is still
  // being written is left alone.
  bool poll();
  // Takes the file as it is now for the one that was read.
  void settle();
  // A file that was there to be read has been cut to nothing, as by a writer that has only begun.
  bool emptied() const;
  // It is a pipe or a device, which cannot be read a second time.
  bool is_special() const;

 private:
  struct Stamp {
    bool regular = false;
    int64_t bytes = 0;
    std::array<int64_t, 4> identity{};  // device, inode, and the time of the last change

    bool operator==(const Stamp&) const = default;
  };

  std::optional<Stamp> look() const;

  std::optional<std::string> path_;
  std::optional<Stamp> first_;
  std::optional<Stamp> read_;
  std::optional<Stamp> seen_;
};

}  // namespace takt
