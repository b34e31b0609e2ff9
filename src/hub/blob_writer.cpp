#include "blob_writer.h"

#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <utility>

namespace takt {

BlobWriter::BlobWriter(File file, const ModelCache& cache, std::string etag, int64_t size)
    : file_(std::move(file)),
      path_(cache.incomplete_blob(etag)),
      destination_(cache.blob(etag)),
      etag_(std::move(etag)),
      size_(size),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  TAKT_CHECK(hash_ && EVP_DigestInit(hash_.get(), EVP_sha256()) == 1);
}

Result<BlobWriter> BlobWriter::open(const ModelCache& cache, const std::string& etag, int64_t size,
                                    Watcher& watcher) {
  TAKT_ASSIGN_OR_RETURN(File file, File::open(cache.incomplete_blob(etag)));
  BlobWriter writer(std::move(file), cache, etag, size);
  TAKT_RETURN_IF_ERROR(is_sha256(etag) ? writer.resume(watcher) : writer.restart());
  return writer;
}

Status BlobWriter::resume(Watcher& watcher) {
  std::string buffer(size_t{1} << 20, '\0');
  for (;;) {
    const ssize_t count = pread(file_.descriptor(), buffer.data(), buffer.size(), written_);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return last_file_error(path_);
    if (count == 0) return {};
    written_ += count;
    if (written_ > size_) return restart();
    EVP_DigestUpdate(hash_.get(), buffer.data(), count);
    watcher.set_done(written_);
    TAKT_RETURN_IF_ERROR(watcher.tick());
  }
}

Status BlobWriter::append(std::string_view bytes) {
  if (std::ssize(bytes) > size_ - written_) {
    TAKT_RETURN_IF_ERROR(restart());
    return unavailable("the hub sent more than the " + std::to_string(size_) +
                       " bytes that it announced");
  }
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.descriptor(), bytes.data(), bytes.size(), written_);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return last_file_error(path_);
    EVP_DigestUpdate(hash_.get(), bytes.data(), count);
    written_ += count;
    bytes.remove_prefix(count);
  }
  return {};
}

Status BlobWriter::restart() {
  written_ = 0;
  TAKT_CHECK(EVP_DigestInit(hash_.get(), EVP_sha256()) == 1);
  return ftruncate(file_.descriptor(), 0) == 0 ? Status() : last_file_error(path_);
}

bool BlobWriter::verify() {
  TAKT_CHECK(is_full());
  if (!is_sha256(etag_)) return true;
  std::array<unsigned char, 32> digest{};
  TAKT_CHECK(EVP_DigestFinal_ex(hash_.get(), digest.data(), nullptr) == 1);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const unsigned char byte : digest) hex += {kDigits[byte >> 4], kDigits[byte & 15]};
  return hex == etag_;
}

Status BlobWriter::publish() {
  // A finished blob is never hashed again, so a power cut must not leave holes in it.
  if (fsync(file_.descriptor()) != 0 || std::rename(path_.c_str(), destination_.c_str()) != 0) {
    return last_file_error(path_);
  }
  return {};
}

}  // namespace takt
