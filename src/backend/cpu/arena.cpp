#include "takt/backend/cpu/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <system_error>

#include "kernels/cpu/layout.h"

namespace takt::cpu {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kHugePageBytes = 2 * kMiB;
// Matrices share mappings, since each mapping can end in a huge page that is mostly waste.
constexpr size_t kLeastMappingBytes = 256 * kMiB;

size_t pad_to(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

Status does_not_fit(std::string_view what, size_t bytes, const std::string& reason) {
  return resource_exhausted("not enough memory for " + std::string(what) + ": needs " +
                            std::to_string(pad_to(bytes, kMiB) / kMiB) + " MiB, but " + reason);
}

}  // namespace

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

Result<void*> Arena::allocate_bytes(int64_t bytes, Pages pages, std::string_view what) {
  TAKT_CHECK(bytes >= 0);
  const size_t size = pad_to(static_cast<size_t>(bytes), kCacheLineBytes);
  if (bytes > left_bytes_) {
    return does_not_fit(what, size,
                        "only " + std::to_string(left_bytes_ >> 20) + " are left of the " +
                            std::to_string(budget_bytes_ >> 20) +
                            " MiB that the machine and its cgroup limits allow");
  }
  std::span<std::byte>& unused = pages == Pages::kHuge ? unused_huge_ : unused_small_;
  if (size > unused.size()) {
    const size_t length = std::max(size, kLeastMappingBytes) + kHugePageBytes;
    void* data = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
      return does_not_fit(what, size, "mmap failed: " + std::generic_category().message(errno));
    }
    // Only advice: a kernel without huge pages refuses it and loses nothing but speed.
    madvise(data, length, pages == Pages::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    const auto address = reinterpret_cast<uintptr_t>(data);
    unused = mappings_.emplace_back(static_cast<std::byte*>(data), length)
                 .subspan(pad_to(address, kHugePageBytes) - address);
  }
  void* data = unused.data();
  unused = unused.subspan(size);
  left_bytes_ -= bytes;
  return data;
}

}  // namespace takt::cpu
