#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

namespace takt::emulator {

// All ones is NaN in every floating-point format and -1 or huge as an index.
constexpr int kPoison = 0xFF;

struct Range {
  uint64_t begin = 0;
  uint64_t bytes = 0;
};

// A range of device addresses and the host memory behind it.
struct Window {
  uint64_t begin = 0;
  uint64_t bytes = 0;
  std::byte* host = nullptr;

  [[nodiscard]] bool holds(uint64_t address, uint64_t count) const {
    return address - begin < bytes && count <= bytes - (address - begin);
  }
  [[nodiscard]] std::byte* at(uint64_t address) const { return host + (address - begin); }
};

// Global memory. A device address names an allocation in its high bits and is not a valid host
// address, so the host faults on it and an overrun never reaches a neighbour.
class DeviceMemory {
 public:
  // Each device has addresses of its own, so that another's lie outside its allocations.
  explicit DeviceMemory(uint64_t capacity_bytes, int ordinal = 0)
      : capacity_bytes_(capacity_bytes), ordinal_(ordinal) {}

  static bool is_device_address(uint64_t address) { return address >> 60 == 1; }
  // The addresses of one allocation share it.
  static uint64_t allocation_number(uint64_t address);
  // Empty for host memory.
  [[nodiscard]] Range allocation_around(uint64_t address) const;

  // Aligned to 256 bytes, as CUDA promises, and to no more.
  uint64_t allocate(uint64_t bytes, uint64_t alignment = 256);
  void release(uint64_t address);
  [[nodiscard]] uint64_t free_bytes() const { return capacity_bytes_ - used_bytes_; }

  // Page-locked host memory, which kernels and asynchronous copies may use in place.
  void pin(void* host, uint64_t bytes);
  void unpin(void* host);
  [[nodiscard]] bool is_pinned(uint64_t address, uint64_t bytes) const;

  // All three fault unless the range lies within one allocation or one pinned range.
  void check(uint64_t address, uint64_t bytes) const;
  Window window(uint64_t address, uint64_t bytes);
  void fill(uint64_t address, int value, uint64_t bytes);

  std::byte* translate(uint64_t address, uint64_t bytes) {
    return window(address, bytes).at(address);
  }

 private:
  struct Allocation {
    Window range;  // host is null once released
    // By page: the byte it will be filled with on first use, or kResident. This keeps a fresh or
    // cleared pool of many gigabytes free of cost.
    std::vector<int16_t> pending_fill;
  };

  [[nodiscard]] Window pinned_around(uint64_t address) const;

  uint64_t capacity_bytes_;
  uint64_t ordinal_;
  uint64_t used_bytes_ = 0;
  std::vector<Allocation> allocations_;
  std::deque<size_t> released_;
  std::map<uint64_t, Window> pinned_;
};

}  // namespace takt::emulator
