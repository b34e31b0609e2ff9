#pragma once

#include "watch/ordering.h"
#include "watch/touch.h"

// Instructions report here each access that locate() has allowed, to be checked for races and
// counted. They report their synchronisation to `warp.cluster->ordering`.
namespace takt::emulator {

struct Box;

// Before the instruction overwrites the register of its address.
void watch_lanes(const Warp& warp, LaneMask lanes, const Address& address, uint32_t bytes,
                 const Touch& touch);

// The rest are for TMA, wgmma and mbarriers, where one lane acts on a whole range.
void watch_shared(const Warp& warp, int lane, const Block& block, Range range, const Touch& touch);
void watch_global(const Warp& warp, int lane, Range range, const Touch& touch);
void watch_global(const Warp& warp, int lane, const Box& box, const Touch& touch);

// An mma, or one warp's part of a wgmma.
void watch_product(const Warp& warp);

}  // namespace takt::emulator
