#include "watch/watch.h"

#include "machine/lane_addresses.h"
#include "machine/tensor_map.h"
#include "watch/races.h"
#include "watch/tally.h"

namespace takt::emulator {
namespace {

uint64_t shared_place(uint32_t rank, uint64_t address) {
  return (uint64_t{rank} << kRankShift) | (address & kSharedOffsetMask);
}

void watch_places(const Warp& warp, Places& places, const Touch& touch) {
  if (places.lanes == 0) return;
  if (places.is_shared) {
    for_each_lane(places.lanes, [&](int lane) {
      uint64_t& address = places.addresses[lane];
      const uint32_t tag = static_cast<uint32_t>(address) >> kRankShift;
      address = shared_place(tag == 0 ? warp.block->rank : tag - 1, address);
    });
  }
  if (Races* races = warp.cluster->races) races->check(warp, places, touch);
  if (Tally* tally = warp.cluster->tally) tally->count(warp, places, touch);
}

void watch_rows(const Warp& warp, int lane, std::span<const Range> rows, const Touch& touch) {
  if (Races* races = warp.cluster->races) races->check(warp, lane, false, rows, touch);
  if (Tally* tally = warp.cluster->tally) {
    for (const Range row : rows) tally->count_global(warp, row, touch.access);
  }
}

}  // namespace

void watch_lanes(const Warp& warp, LaneMask lanes, const Address& address, uint32_t bytes,
                 const Touch& touch) {
  if (address.space == Space::kLocal || address.space == Space::kParameter) return;
  if (warp.cluster->races == nullptr && warp.cluster->tally == nullptr) return;
  Places places{.bytes = bytes, .addresses = lane_addresses(warp, address)};
  LaneMask global = address.space == Space::kGlobal ? lanes : 0;
  LaneMask shared = lanes & ~global;
  if (address.space == Space::kGeneric) {
    for_each_lane(lanes, [&](int lane) {
      const Space space = space_of(places.addresses[lane]);
      if (space == Space::kGlobal) global |= kLaneBit[lane];
      if (space != Space::kSharedCluster) shared &= ~kLaneBit[lane];
    });
  }
  for (const bool is_shared : {false, true}) {
    places.is_shared = is_shared;
    places.lanes = is_shared ? shared : global;
    watch_places(warp, places, touch);
  }
}

void watch_shared(const Warp& warp, int lane, const Block& block, Range range, const Touch& touch) {
  range.begin = shared_place(block.rank, range.begin);
  if (Races* races = warp.cluster->races) races->check(warp, lane, true, {&range, 1}, touch);
}

void watch_global(const Warp& warp, int lane, Range range, const Touch& touch) {
  watch_rows(warp, lane, {&range, 1}, touch);
}

void watch_global(const Warp& warp, int lane, const Box& box, const Touch& touch) {
  const Races* races = warp.cluster->races;
  const bool may_race = races != nullptr && (touch.access == Access::kWrite ||
                                             races->is_being_written(box.map.address));
  if (may_race || warp.cluster->tally != nullptr) watch_rows(warp, lane, rows_of(box), touch);
}

void watch_product(const Warp& warp) {
  if (Tally* tally = warp.cluster->tally) tally->count_product(warp);
}

}  // namespace takt::emulator
