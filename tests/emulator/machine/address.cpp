#include "machine/address.h"

#include "fault.h"

namespace takt::emulator {
namespace {

bool is_shared(Space space) { return space == Space::kShared || space == Space::kSharedCluster; }

Window shared_window(const Warp& warp, Space space, uint32_t address) {
  const Block& block = block_of(warp, address);
  if (space == Space::kShared && &block != warp.block) {
    fail(cudaErrorIllegalAddress, "a shared::cta access names the memory of another block");
  }
  Window window = block.shared;
  window.begin += address & ~kSharedOffsetMask;
  return window;
}

// A window, in the addresses of `space`, that holds the request.
Window find_window(const Warp& warp, int lane, Space space, uint64_t address, Request request) {
  const Launch& launch = *warp.cluster->launch;
  const uint64_t local_bytes = launch.program->local_bytes;
  Window window;
  const char* name = "shared";
  switch (space) {
    case Space::kGeneric: {
      const Space actual = space_of(address);
      window = find_window(warp, lane, actual, address - generic_base(actual), request);
      window.begin += generic_base(actual);
      return window;
    }
    case Space::kGlobal:
      return warp.cluster->memory->window(address, request.bytes);
    case Space::kShared:
    case Space::kSharedCluster:
      window = shared_window(warp, space, static_cast<uint32_t>(address));
      break;
    case Space::kLocal:
      name = "local";
      window = {0, local_bytes, warp.local + (lane * local_bytes)};
      break;
    case Space::kParameter:
      if (request.access == Access::kWrite) undefined("a store to a kernel parameter");
      name = "parameter";
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): stores were just refused
      window = {0, launch.parameters.size(), const_cast<std::byte*>(launch.parameters.data())};
      break;
  }
  if (!window.holds(address, request.bytes)) {
    fail(cudaErrorIllegalAddress, "access of ", request.bytes, " bytes at offset ",
         address - window.begin, " is outside the ", window.bytes, " bytes of ", name, " memory");
  }
  return window;
}

[[noreturn]] void misaligned(uint64_t address, Request request) {
  fail(cudaErrorMisalignedAddress, "address ", Hex{address}, " is not aligned to ",
       request.alignment, " bytes");
}

[[noreturn]] void blame_lane(const Fault& fault, int lane) {
  fail(fault.code(), "lane ", lane, ": ", fault.what());
}

}  // namespace

Space space_of(uint64_t generic) {
  for (const Space space : {Space::kSharedCluster, Space::kLocal, Space::kParameter}) {
    if (generic >> 60 == generic_base(space) >> 60) return space;
  }
  return Space::kGlobal;
}

Block& block_of(const Warp& warp, uint32_t address) {
  const uint32_t tag = address >> kRankShift;
  if (tag == 0) return *warp.block;
  std::vector<Block>& blocks = warp.cluster->blocks;
  if (tag > blocks.size()) {
    fail(cudaErrorIllegalAddress, "shared address ", Hex{address}, " is outside the cluster");
  }
  if (blocks[tag - 1].live_warps == 0) {
    fail(cudaErrorIllegalAddress, "access to the shared memory of block ", tag - 1,
         " of the cluster, which has exited");
  }
  return blocks[tag - 1];
}

std::byte* locate(const Warp& warp, int lane, Space space, uint64_t address, Request request) {
  if (is_shared(space)) address = static_cast<uint32_t>(address);
  if ((address & (request.alignment - 1)) != 0) misaligned(address, request);
  return find_window(warp, lane, space, address, request).at(address);
}

Lanes<std::byte*> locate(const Warp& warp, LaneMask lanes, const Address& address,
                         Request request) {
  Lanes<std::byte*> pointers;
  const bool narrow = is_shared(address.space) || !address.base.wide;
  const uint64_t address_mask = narrow ? UINT32_MAX : UINT64_MAX;
  Window window;  // lanes mostly share one, which spares all but the first the search
  int lane = 0;
  try {
    for (; lanes != 0; lanes &= lanes - 1) {
      lane = std::countr_zero(lanes);
      const uint64_t at = address.of(warp, lane) & address_mask;
      if ((at & (request.alignment - 1)) != 0) misaligned(at, request);
      if (window.holds(at, request.bytes)) [[likely]] {
        pointers[lane] = window.at(at);
        continue;
      }
      window = find_window(warp, lane, address.space, at, request);
      pointers[lane] = window.at(at);
      if (address.space == Space::kLocal || space_of(at) == Space::kLocal) window = {};
    }
  } catch (const Fault& fault) {
    blame_lane(fault, lane);
  }
  return pointers;
}

}  // namespace takt::emulator
