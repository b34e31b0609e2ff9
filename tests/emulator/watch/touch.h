#pragma once

#include "machine/address.h"
#include "watch/knowledge.h"

namespace takt::emulator {

// How an instruction uses memory.
struct Touch {
  Access access = Access::kRead;
  bool is_strong = false;
  bool is_atomic = false;     // a write that also reads
  bool is_barrier = false;    // a use of an mbarrier, which races only with its initialisation
  bool is_bulk = false;       // TMA or wgmma, which go through the async proxy
  Stamp until{};              // an asynchronous operation lasts until this is waited for
  LaneMask changes_none = 0;  // lanes that stored what was there already
};

// Where the lanes of one instruction go. A shared address has its block's rank from kRankShift up.
struct Places {
  bool is_shared = false;
  LaneMask lanes = 0;
  uint32_t bytes = 0;
  Lanes<uint64_t> addresses;
};

}  // namespace takt::emulator
