#include "machine/device_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "fault.h"

namespace takt::emulator {
namespace {

// An address is 1 << 60 | slot << 40 | offset. Allocations start in the middle of their slot, so
// that an access just before one is still reported against it.
constexpr uint64_t kFirstAddress = uint64_t{1} << 60;
constexpr int kSlotShift = 40;
constexpr size_t kSlots = size_t{1} << 20;
constexpr uint64_t kSlotMiddle = uint64_t{1} << (kSlotShift - 1);
constexpr uint64_t kDeviceSpacing = kSlotMiddle / 16;

constexpr uint64_t kPageBytes = uint64_t{64} << 10;
constexpr int16_t kResident = -1;

size_t slot_of(uint64_t address) { return (address - kFirstAddress) >> kSlotShift; }

}  // namespace

uint64_t DeviceMemory::allocation_number(uint64_t address) { return slot_of(address); }

Range DeviceMemory::allocation_around(uint64_t address) const {
  if (slot_of(address) >= allocations_.size()) return {};
  const Window& range = allocations_[slot_of(address)].range;
  return {range.begin, range.bytes};
}

uint64_t DeviceMemory::allocate(uint64_t bytes, uint64_t alignment) {
  const bool has_slot = allocations_.size() < kSlots || !released_.empty();
  void* host = MAP_FAILED;
  if (has_slot && bytes <= free_bytes() && bytes < kSlotMiddle - alignment) {
    host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                -1, 0);
  }
  if (host == MAP_FAILED) {
    fail(cudaErrorMemoryAllocation, "cannot allocate ", bytes, " bytes: ", free_bytes(), " free");
  }
  // Slots are reused as late as possible, to catch use after free.
  size_t slot = allocations_.size();
  if (slot < kSlots) {
    allocations_.emplace_back();
  } else {
    slot = released_.front();
    released_.pop_front();
  }
  const uint64_t address =
      kFirstAddress + (slot << kSlotShift) + kSlotMiddle - (ordinal_ * kDeviceSpacing) + alignment;
  allocations_[slot].range = {address, bytes, static_cast<std::byte*>(host)};
  allocations_[slot].pending_fill.assign((bytes + kPageBytes - 1) / kPageBytes, kPoison);
  used_bytes_ += bytes;
  return address;
}

void DeviceMemory::release(uint64_t address) {
  const size_t slot = slot_of(address);
  if (slot >= allocations_.size() || allocations_[slot].range.begin != address ||
      allocations_[slot].range.host == nullptr) {
    fail(cudaErrorInvalidValue, Hex{address}, " is not the start of a live device allocation");
  }
  Allocation& allocation = allocations_[slot];
  munmap(allocation.range.host, allocation.range.bytes);
  used_bytes_ -= allocation.range.bytes;
  allocation.range.host = nullptr;
  allocation.pending_fill = std::vector<int16_t>();
  released_.push_back(slot);
}

void DeviceMemory::pin(void* host, uint64_t bytes) {
  const auto address = reinterpret_cast<uint64_t>(host);
  const Window last = pinned_around(address + bytes - 1);
  if (last.begin + last.bytes > address) {
    fail(cudaErrorHostMemoryAlreadyRegistered, Hex{address}, " overlaps pinned memory");
  }
  pinned_[address] = {address, bytes, static_cast<std::byte*>(host)};
}

void DeviceMemory::unpin(void* host) {
  const auto address = reinterpret_cast<uint64_t>(host);
  if (pinned_.erase(address) == 0) {
    fail(cudaErrorHostMemoryNotRegistered, Hex{address}, " is not the start of pinned memory");
  }
}

Window DeviceMemory::pinned_around(uint64_t address) const {
  const auto after = pinned_.upper_bound(address);
  return after == pinned_.begin() ? Window{} : std::prev(after)->second;
}

bool DeviceMemory::is_pinned(uint64_t address, uint64_t bytes) const {
  return pinned_around(address).holds(address, bytes);
}

void DeviceMemory::check(uint64_t address, uint64_t bytes) const {
  if (slot_of(address) >= allocations_.size()) {
    if (is_pinned(address, bytes)) return;
    fail(cudaErrorIllegalAddress, "access of ", bytes, " bytes at ", Hex{address},
         ", which is neither device memory nor pinned host memory");
  }
  const Window& range = allocations_[slot_of(address)].range;
  if (range.host != nullptr && range.holds(address, bytes)) return;
  fail(cudaErrorIllegalAddress, "access of ", bytes, " bytes at offset ", address - range.begin,
       range.host == nullptr ? " of a freed allocation of " : " is outside an allocation of ",
       range.bytes, " bytes");
}

Window DeviceMemory::window(uint64_t address, uint64_t bytes) {
  check(address, bytes);
  if (!is_device_address(address)) return pinned_around(address);
  auto& [range, pending_fill] = allocations_[slot_of(address)];
  const uint64_t offset = address - range.begin;
  const uint64_t begin = offset / kPageBytes * kPageBytes;
  uint64_t end = begin;
  while (end < offset + bytes) {
    const uint64_t page_bytes = std::min(kPageBytes, range.bytes - end);
    int16_t& value = pending_fill[end / kPageBytes];
    if (value != kResident) std::memset(range.host + end, value, page_bytes);
    value = kResident;
    end += page_bytes;
  }
  return {range.begin + begin, end - begin, range.host + begin};
}

void DeviceMemory::fill(uint64_t address, int value, uint64_t bytes) {
  check(address, bytes);
  if (!is_device_address(address)) {
    std::memset(translate(address, bytes), value, bytes);
    return;
  }
  auto& [range, pending_fill] = allocations_[slot_of(address)];
  const uint64_t end = address - range.begin + bytes;
  for (uint64_t offset = address - range.begin; offset < end;) {
    const uint64_t count = std::min(end - offset, kPageBytes - (offset % kPageBytes));
    if (count == kPageBytes) {
      pending_fill[offset / kPageBytes] = static_cast<uint8_t>(value);
    } else {
      std::memset(translate(range.begin + offset, count), value, count);
    }
    offset += count;
  }
}

}  // namespace takt::emulator
