#include "machine/address.h"

#include "fault.h"
#include "isa/float_formats.h"
#include "machine/lane_addresses.h"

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

// Translates every lane as if it were in the window. Returns those that are, and are aligned.
TAKT_MULTIVERSION LaneMask translate_all(const uint64_t* __restrict addresses, Window window,
                                         Request request, std::byte** __restrict pointers) {
  const uint64_t last = window.bytes - request.bytes;
  const uint64_t low_bits = request.alignment - 1;
  LaneMask fitting = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const uint64_t offset = addresses[lane] - window.begin;
    const bool fits = offset <= last && (addresses[lane] & low_bits) == 0;
    fitting |= kLaneBit[lane] & (0U - static_cast<LaneMask>(fits));
    pointers[lane] = window.host + (fits ? offset : 0);
  }
  return fitting;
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
  Lanes<uint64_t> addresses = lane_addresses(warp, address);
  if (is_shared(address.space) || !address.base.wide) {
    for (uint64_t& at : addresses) at &= UINT32_MAX;
  }
  const LaneMask all = lanes;
  Window window;  // lanes mostly share one, which spares all but the first the search
  int lane = 0;
  try {
    while (lanes != 0) {
      const bool is_first = lanes == all;
      lane = std::countr_zero(lanes);
      lanes &= lanes - 1;
      const uint64_t at = addresses[lane];
      if ((at & (request.alignment - 1)) != 0) misaligned(at, request);
      if (window.holds(at, request.bytes)) [[likely]] {
        pointers[lane] = window.at(at);
        continue;
      }
      window = find_window(warp, lane, address.space, at, request);
      pointers[lane] = window.at(at);
      if (address.space == Space::kLocal || space_of(at) == Space::kLocal) {
        window = {};
      } else if (is_first) {
        lanes &= ~translate_all(addresses.data(), window, request, pointers.data());
      }
    }
  } catch (const Fault& fault) {
    blame_lane(fault, lane);
  }
  return pointers;
}

}  // namespace takt::emulator
