#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "takt/core/status.h"

namespace takt::cpu {

// Hands out zeroed memory that lives as long as the arena and costs nothing until it is touched.
// Linux would grant far more than it can supply and kill the process later, so the arena keeps to a
// budget of its own.
class Arena {
 public:
  // Huge pages spare the TLB, and become resident 2 MiB at a time: they suit memory that fills from
  // its start.
  enum class Pages : uint8_t { kSmall, kHuge };

  explicit Arena(int64_t budget_bytes) : budget_bytes_(budget_bytes), left_bytes_(budget_bytes) {}
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  int64_t left_bytes() const { return left_bytes_; }

  // Aligned to a cache line. `what` names the memory in an error.
  template <typename T>
  Result<T*> allocate(int64_t count, Pages pages, std::string_view what) {
    TAKT_ASSIGN_OR_RETURN(void* data, allocate_bytes(count * int64_t{sizeof(T)}, pages, what));
    return static_cast<T*>(data);
  }

 private:
  Result<void*> allocate_bytes(int64_t bytes, Pages pages, std::string_view what);

  int64_t budget_bytes_;
  int64_t left_bytes_;
  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> unused_small_;
  std::span<std::byte> unused_huge_;
};

}  // namespace takt::cpu
