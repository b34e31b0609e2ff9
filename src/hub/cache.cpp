#include "cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iomanip>
#include <random>

namespace takt {
namespace {

namespace fs = std::filesystem;

bool is_hex(std::string_view text, size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == text.npos;
}

// Letters, digits, "_" and `others`, and never "." or "..".
bool is_segment(std::string_view text, size_t max_length, std::string_view others) {
  const auto allowed = [others](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
           others.find(c) != others.npos;
  };
  return !text.empty() && text.size() <= max_length && text.front() != '.' &&
         std::ranges::all_of(text, allowed);
}

Status create_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return error ? file_error(path.parent_path(), error) : Status();
}

// Process ids repeat between containers that share a cache.
fs::path temporary_in(const fs::path& folder) {
  std::random_device random;
  return folder / (".takt-" + std::to_string(random()) + "-" + std::to_string(random()));
}

// Moves `temporary` into place, unless making it failed with `error`.
Status publish(const fs::path& temporary, const fs::path& path, std::error_code error) {
  if (!error) fs::rename(temporary, path, error);
  if (!error) return {};
  unlink(temporary.c_str());
  return file_error(path, error);
}

// -1 when there is no such file.
int64_t size_of(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  return error ? -1 : static_cast<int64_t>(size);
}

bool is_still_at(const File& file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.descriptor(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

bool is_model_id(std::string_view id) {
  const auto is_part = [](std::string_view part) {
    return is_segment(part, 96, ".-") && part.front() != '-' && part.back() != '-' &&
           part.back() != '.' && part.find("--") == part.npos && part.find("..") == part.npos;
  };
  const size_t slash = id.find('/');
  return is_part(id.substr(0, slash)) && (slash == id.npos || is_part(id.substr(slash + 1)));
}

bool is_revision(std::string_view revision) {
  if (revision.size() > 255) return false;
  for (;;) {  // as in refs/pr/1
    const size_t slash = revision.find('/');
    if (!is_segment(revision.substr(0, slash), 255, ".-+@=,")) return false;
    if (slash == revision.npos) return true;
    revision.remove_prefix(slash + 1);
  }
}

bool is_commit(std::string_view revision) { return is_hex(revision, 40); }

bool is_file_name(std::string_view name) { return is_segment(name, 200, ".-+@=,"); }

bool is_sha256(std::string_view etag) { return is_hex(etag, 64); }

Status file_error(const fs::path& path, std::error_code error) {
  std::string message =
      path.string() + ": " + error.message() + ". HF_HOME or HF_HUB_CACHE moves the cache";
  const bool full = error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG;
  return full ? resource_exhausted(std::move(message)) : invalid_argument(std::move(message));
}

Status last_file_error(const fs::path& path) {
  return file_error(path, {errno, std::generic_category()});
}

Result<File> File::open(const fs::path& path) {
  TAKT_RETURN_IF_ERROR(create_parent(path));
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) return last_file_error(path);
  return File(descriptor);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

ModelCache::ModelCache(const fs::path& root, std::string_view model_id) {
  TAKT_CHECK(is_model_id(model_id));
  std::string name = "models--" + std::string(model_id);
  if (const size_t slash = name.find('/'); slash != name.npos) name.replace(slash, 1, "--");
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

fs::path ModelCache::snapshot(const std::string& commit) const {
  TAKT_CHECK(is_commit(commit));
  return folder_ / "snapshots" / commit;
}

fs::path ModelCache::blob(const std::string& etag) const {
  TAKT_CHECK(is_file_name(etag));
  return folder_ / "blobs" / etag;
}

fs::path ModelCache::incomplete_blob(const std::string& etag) const {
  return blob(etag) += ".incomplete";
}

std::optional<std::string> ModelCache::read_ref(const std::string& revision) const {
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> std::setw(64) >> commit;
  if (!is_commit(commit)) return std::nullopt;
  return commit;
}

Status ModelCache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) == commit) return {};
  const fs::path path = folder_ / "refs" / revision;
  TAKT_RETURN_IF_ERROR(create_parent(path));
  const fs::path temporary = temporary_in(folder_);
  TAKT_ASSIGN_OR_RETURN(const File file, File::open(temporary));
  const bool written =
      write(file.descriptor(), commit.data(), commit.size()) == std::ssize(commit) &&
      fsync(file.descriptor()) == 0;
  return publish(temporary, path, {written ? 0 : errno, std::generic_category()});
}

bool ModelCache::has_blob(const std::string& etag, int64_t size) const {
  return size_of(blob(etag)) == size;
}

bool ModelCache::has_file(const std::string& commit, const std::string& name) const {
  return size_of(snapshot(commit) / name) >= 0;
}

Status ModelCache::link_file(const std::string& commit, const std::string& name,
                             const std::string& etag) const {
  TAKT_CHECK(is_file_name(name));
  const fs::path path = snapshot(commit) / name;
  TAKT_RETURN_IF_ERROR(create_parent(path));
  const fs::path temporary = temporary_in(path.parent_path());
  std::error_code error;
  fs::create_symlink("../../blobs/" + etag, temporary, error);
  return publish(temporary, path, error);
}

bool ModelCache::is_known_absent(const std::string& commit, const std::string& name) const {
  return size_of(folder_ / ".no_exist" / commit / name) >= 0;
}

void ModelCache::mark_absent(const std::string& commit, const std::string& name) const {
  // Failing costs only one more question to the hub next time.
  static_cast<void>(File::open(folder_ / ".no_exist" / commit / name));
}

int64_t ModelCache::bytes_missing(const std::string& etag, int64_t size) const {
  if (has_blob(etag, size)) return 0;
  return size - std::clamp<int64_t>(size_of(incomplete_blob(etag)), 0, size);
}

Status ModelCache::check_space(int64_t bytes) const {
  if (bytes == 0) return {};
  TAKT_RETURN_IF_ERROR(create_parent(folder_));
  std::error_code error;
  const fs::space_info space = fs::space(folder_.parent_path(), error);
  // Some network file systems report nothing, or zeros.
  if (error || space.capacity == 0 || std::cmp_less_equal(bytes, space.available)) return {};
  return resource_exhausted("the download needs " + std::to_string((bytes >> 20) + 1) +
                            " MiB, but " + folder_.parent_path().string() + " has " +
                            std::to_string(space.available >> 20) +
                            " MiB free. Make room, or move the cache with HF_HOME");
}

Result<File> ModelCache::lock_blob(const std::string& etag, Watcher& watcher) const {
  const fs::path path = locks_ / (etag + ".lock");
  for (;;) {
    TAKT_ASSIGN_OR_RETURN(File file, File::open(path));
    fchmod(file.descriptor(), 0664);  // so that a group can share the cache; only the owner may
    if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      // Some versions of Python's filelock delete the file on release.
      if (is_still_at(file, path)) return file;
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      return last_file_error(path);
    }
    TAKT_RETURN_IF_ERROR(watcher.sleep(Watcher::kInterval));
  }
}

}  // namespace takt
