#include "takt/config/reload.h"

#include <sys/stat.h>

#include <utility>

#include "table.h"

namespace takt {
namespace {

Status check_ceiling(const std::string& key, int32_t limit, int32_t ceiling) {
  if (limit <= ceiling) return {};
  return invalid_argument(key + " is " + std::to_string(limit) + ", but " + key + "-ceiling is " +
                          std::to_string(ceiling) + ", and raising that needs a restart");
}

}  // namespace

Result<Reload> plan_reload(const LoadedSettings& running, const LoadedSettings& edited,
                           const Ceilings& ceilings) {
  const Settings& wanted = edited.settings;
  TAKT_RETURN_IF_ERROR(check_ceiling("max-num-seqs", wanted.max_num_seqs, ceilings.seqs));
  TAKT_RETURN_IF_ERROR(check_ceiling("max-num-batched-tokens",
                                     wanted.max_num_batched_tokens.value_or(0),
                                     ceilings.batched_tokens));

  Reload reload{.next = running};
  reload.next.in_file = edited.in_file;
  for (size_t i = 0; i < config::table().size(); ++i) {
    const config::Row& row = config::table()[i];
    const std::string& key = row.info.key;
    const std::string& source = edited.sources[i];
    const bool overridden = source == "--" + key || source == config::variable_name(key);
    if (overridden && !row.same(running.in_file, edited.in_file)) {
      reload.masked.push_back(key + " is set by ");
      reload.masked.back() += source;
    }
    if (row.same(running.settings, wanted)) continue;
    if (!row.info.is_live) {
      reload.needs_restart.push_back(key);
      continue;
    }
    reload.changed.push_back(key + " " + row.format(running.settings) + " -> " +
                             row.format(wanted));
    row.copy(wanted, reload.next.settings);
    reload.next.sources[i] = source;
  }
  return reload;
}

FileWatch::FileWatch(std::optional<std::string> path)
    : path_(std::move(path)), first_(look()), read_(first_), seen_(first_) {}

bool FileWatch::poll() {
  const std::optional<Stamp> now = look();
  if (std::exchange(seen_, now) != now || is_special()) return false;
  return std::exchange(read_, now) != now;
}

void FileWatch::settle() { read_ = seen_ = look(); }

bool FileWatch::emptied() const { return seen_ && seen_->bytes == 0 && first_ && seen_ != first_; }

bool FileWatch::is_special() const { return seen_ && !seen_->regular; }

std::optional<FileWatch::Stamp> FileWatch::look() const {
  struct stat status{};
  if (!path_ || stat(path_->c_str(), &status) != 0) return std::nullopt;
  return Stamp{
      .regular = S_ISREG(status.st_mode),
      .bytes = status.st_size,
      .identity = {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino),
                   status.st_ctim.tv_sec, status.st_ctim.tv_nsec}};
}

}  // namespace takt
