#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "cache.h"
#include "takt/core/status.h"
#include "watcher.h"

struct evp_md_ctx_st;

namespace takt {

// Fills a blob's .incomplete file, hashing as it goes. The caller holds the blob's lock.
class BlobWriter {
 public:
  // Keeps what an earlier run left, if the etag is a SHA-256 that will vouch for it.
  static Result<BlobWriter> open(const ModelCache& cache, const std::string& etag, int64_t size,
                                 Watcher& watcher);

  int64_t written() const { return written_; }
  bool is_full() const { return written_ == size_; }

  Status append(std::string_view bytes);
  Status restart();

  // Once full: whether the content is what the etag says, as far as that can be told.
  bool verify();

  // Once verified: makes the blob durable and gives it its name.
  Status publish();

 private:
  BlobWriter(File file, const ModelCache& cache, std::string etag, int64_t size);

  Status resume(Watcher& watcher);

  File file_;
  std::filesystem::path path_;
  std::filesystem::path destination_;
  std::string etag_;
  int64_t size_;
  int64_t written_ = 0;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> hash_;
};

}  // namespace takt
