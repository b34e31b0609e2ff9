#pragma once

#include "machine/state.h"

// State spaces. Every access that a kernel makes is translated and checked here.
namespace takt::emulator {

enum class Space : uint8_t { kGeneric, kGlobal, kShared, kSharedCluster, kLocal, kParameter };
enum class Access : uint8_t { kRead, kWrite };

// A shared::cluster address holds 1 + the rank of its block from this bit up, or 0 for the block of
// the thread that uses it.
constexpr int kRankShift = 24;
constexpr uint32_t kSharedOffsetMask = (1U << kRankShift) - 1;

// What cvta adds to make a generic address.
constexpr uint64_t generic_base(Space space) {
  switch (space) {
    case Space::kShared:
    case Space::kSharedCluster:
      return uint64_t{2} << 60;
    case Space::kLocal:
      return uint64_t{3} << 60;
    case Space::kParameter:
      return uint64_t{4} << 60;
    default:
      return 0;
  }
}

// The space that a generic address points into.
Space space_of(uint64_t generic);

// An address operand.
struct Address {
  Register base;
  int64_t offset = 0;
  Space space = Space::kGeneric;

  [[nodiscard]] uint64_t of(const Warp& warp, int lane) const {
    return warp.value(base, lane) + static_cast<uint64_t>(offset);
  }
};

struct Request {
  uint32_t bytes = 0;
  uint32_t alignment = 1;
  Access access = Access::kRead;
};

// The block that a shared::cluster address names. Faults if it does not exist or has exited.
Block& block_of(const Warp& warp, uint32_t address);

std::byte* locate(const Warp& warp, int lane, Space space, uint64_t address, Request request);

// The entries of other lanes are left unset.
Lanes<std::byte*> locate(const Warp& warp, LaneMask lanes, const Address& address, Request request);

}  // namespace takt::emulator
