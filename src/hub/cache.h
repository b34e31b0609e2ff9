#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "takt/core/status.h"
#include "watcher.h"

namespace takt {

// Whatever becomes part of a path in the cache passes one of these first.
bool is_model_id(std::string_view id);
bool is_revision(std::string_view revision);
bool is_commit(std::string_view revision);
bool is_file_name(std::string_view name);

bool is_sha256(std::string_view etag);

Status file_error(const std::filesystem::path& path, std::error_code error);
Status last_file_error(const std::filesystem::path& path);  // from errno

// Owns a file descriptor.
class File {
 public:
  // For reading and writing. Creates the file and its folders.
  static Result<File> open(const std::filesystem::path& path);

  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }

 private:
  explicit File(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

// One model's part of the Hugging Face cache:
//   models--OWNER--NAME/blobs/ETAG[.incomplete]   a file's content
//                       snapshots/COMMIT/FILE     a relative link to a blob
//                       refs/REVISION             a commit
//                       .no_exist/COMMIT/FILE     the commit has no such file
//   .locks/models--OWNER--NAME/ETAG.lock          held while a blob is written
// Each entry appears by a rename, so other processes see it whole or not at all.
class ModelCache {
 public:
  ModelCache(const std::filesystem::path& root, std::string_view model_id);

  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const std::string& etag) const;
  std::filesystem::path incomplete_blob(const std::string& etag) const;

  std::optional<std::string> read_ref(const std::string& revision) const;
  Status write_ref(const std::string& revision, const std::string& commit) const;

  bool has_blob(const std::string& etag, int64_t size) const;
  bool has_file(const std::string& commit, const std::string& name) const;
  Status link_file(const std::string& commit, const std::string& name,
                   const std::string& etag) const;

  bool is_known_absent(const std::string& commit, const std::string& name) const;
  void mark_absent(const std::string& commit, const std::string& name) const;

  // The bytes of a blob that are not yet on the disk.
  int64_t bytes_missing(const std::string& etag, int64_t size) const;
  Status check_space(int64_t bytes) const;

  // Waits until no other process writes the blob. The lock lasts as long as the file is open.
  Result<File> lock_blob(const std::string& etag, Watcher& watcher) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace takt
