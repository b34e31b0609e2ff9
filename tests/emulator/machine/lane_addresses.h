#pragma once

#include "machine/address.h"

namespace takt::emulator {

// Address::of for every lane, active or not, so that the loop vectorises.
inline Lanes<uint64_t> lane_addresses(const Warp& warp, const Address& address) {
  const auto add_offset = [offset = static_cast<uint64_t>(address.offset)](const auto& bases) {
    Lanes<uint64_t> sums;
    for (int lane = 0; lane < kWarpSize; ++lane) sums[lane] = bases[lane] + offset;
    return sums;
  };
  return address.base.wide ? add_offset(warp.values<uint64_t>(address.base))
                           : add_offset(warp.values<uint32_t>(address.base));
}

}  // namespace takt::emulator
