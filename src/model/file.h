#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "takt/core/status.h"

namespace takt {

// True for a dangling link too, so that it is reported and not taken for an absent file.
bool has_entry(const std::filesystem::path& path);

// A regular file, open for reading. Every error starts with its path.
class ModelFile {
 public:
  static Result<ModelFile> open(const std::filesystem::path& path);

  ModelFile(ModelFile&& other) noexcept
      : path_(std::move(other.path_)),
        descriptor_(std::exchange(other.descriptor_, -1)),
        size_(other.size_) {}
  ModelFile& operator=(ModelFile&&) = delete;
  ~ModelFile();

  int64_t size() const { return size_; }

  // The range must lie within size(). A mapping may outlive the file, and must not be empty.
  Result<std::string> read(int64_t offset, int64_t bytes) const;
  // Unless `all_needed`, pages are read as they are touched.
  Result<std::shared_ptr<const std::byte>> map(int64_t offset, int64_t bytes,
                                               bool all_needed = true) const;

  Status error(const std::string& problem) const {
    return invalid_argument(path_ + ": " + problem);
  }

 private:
  ModelFile(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

}  // namespace takt
