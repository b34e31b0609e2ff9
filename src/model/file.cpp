#include "file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace takt {
namespace {

std::string describe(int error) { return std::generic_category().message(error); }

}  // namespace

bool has_entry(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

Result<ModelFile> ModelFile::open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    const int cause = errno;
    return Status(cause == ENOENT ? StatusCode::kNotFound : StatusCode::kInvalidArgument,
                  path.string() + ": " + describe(cause));
  }
  ModelFile file(path.string(), descriptor);
  struct stat facts = {};
  if (::fstat(descriptor, &facts) != 0) return file.error(describe(errno));
  if (!S_ISREG(facts.st_mode)) return file.error("not a regular file");
  file.size_ = facts.st_size;
  return file;
}

ModelFile::~ModelFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Result<std::string> ModelFile::read(int64_t offset, int64_t bytes) const {
  TAKT_CHECK(offset >= 0 && bytes >= 0 && bytes <= size_ - offset);
  std::string text(bytes, '\0');
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_, text.data() + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return error(describe(errno));
    if (count == 0) return error("it shrank while being read");
    done += count;
  }
  return text;
}

Result<std::shared_ptr<const std::byte>> ModelFile::map(int64_t offset, int64_t bytes,
                                                        bool all_needed) const {
  TAKT_CHECK(offset >= 0 && bytes > 0 && bytes <= size_ - offset);
  const int64_t lead = offset % ::sysconf(_SC_PAGESIZE);
  const auto length = static_cast<size_t>(lead + bytes);
  // One call fills the page table faster than faults do.
  const int flags = MAP_PRIVATE | (all_needed ? MAP_POPULATE : 0);
  void* pages = ::mmap(nullptr, length, PROT_READ, flags, descriptor_, offset - lead);
  if (pages == MAP_FAILED) return error("cannot be mapped: " + describe(errno));
  return std::shared_ptr<const std::byte>(
      static_cast<const std::byte*>(pages) + lead,
      [pages, length](const std::byte*) { ::munmap(pages, length); });
}

}  // namespace takt
