#pragma once

#include <span>
#include <unordered_map>

#include "watch/knowledge.h"

namespace takt::emulator {

// Who made an access.
struct Mark {
  Stamp stamp;         // of lane 0, or of an asynchronous operation
  LaneMask lanes = 0;  // 1 for an asynchronous operation, and 0 if there was no access
  uint32_t cluster = 0;
  uint32_t pc : 21 = 0;
  uint32_t warp : 9 = 0;  // in the cluster, which has at most 16 blocks of 32
  uint32_t is_strong : 1 = 0;
  uint32_t is_async : 1 = 0;
};

// The last write to each byte of a memory, and the reads since.
class Shadow {
 public:
  // A swizzle's atom, so that TMA and wgmma mostly take whole pages.
  static constexpr int kPageShift = 10;
  static constexpr uint32_t kPageBytes = 1U << kPageShift;

  // A list, whose tail several cells may share.
  struct Reads {
    Mark latest;
    uint32_t earlier = 0;  // an index for earlier(), or 0
  };
  struct Cell {
    Mark write;
    Reads reads;
  };

  // Its cells are as large as the accesses since it was last written whole allow.
  class Page {
   public:
    std::span<Cell> cells(uint32_t offset, uint32_t bytes) {
      const int shift = std::countr_zero(offset | bytes);
      if (shift < shift_) refine(shift);
      return {&cells_[offset >> shift_], bytes >> shift_};
    }
    void reset(const Cell& whole);

   private:
    void refine(int shift);

    int shift_ = kPageShift;
    std::vector<Cell> cells_;
  };

  void clear();
  // As clear(), but cheaper if the same pages are about to be used again.
  void wipe();

  // Null if the page has no record and none is wanted.
  Page* page(uint64_t address, bool creates) {
    const uint64_t number = address >> kPageShift;
    Recent& recent = recent_[number % recent_.size()];
    if (recent.number != number || (creates && recent.page == nullptr)) {
      recent = {number, look_up(number, creates)};
    }
    return recent.page;
  }

  [[nodiscard]] const Reads& earlier(const Reads& reads) const { return lists_[reads.earlier]; }
  void push(Reads& reads, const Mark& mark);

 private:
  struct Recent {
    uint64_t number = 0;
    Page* page = nullptr;
  };

  Page* look_up(uint64_t number, bool creates);

  std::array<Recent, 256> recent_;
  std::unordered_map<uint64_t, Page*> pages_;
  std::vector<std::unique_ptr<Page>> pool_;  // those in use come first
  std::vector<Reads> lists_{1};              // the first is the empty list
};

}  // namespace takt::emulator
