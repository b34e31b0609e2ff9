#include "watch/races.h"

#include "fault.h"
#include "machine/warp_turn.h"

namespace takt::emulator {

void WrittenSpans::add(Range range) {
  // Within or just after a span is in its allocation too.
  if (recent_ == nullptr || range.begin < recent_->begin || range.begin > recent_->end) {
    recent_ = &spans_[DeviceMemory::allocation_number(range.begin)];
  }
  *recent_ = {std::min(recent_->begin, range.begin),
              std::max(recent_->end, range.begin + range.bytes)};
}

void WrittenSpans::add(const WrittenSpans& other) {
  for (const auto& [allocation, span] : other.spans_) add(Range{span.begin, span.end - span.begin});
}

void WrittenSpans::clear() {
  spans_.clear();
  recent_ = nullptr;
}

bool WrittenSpans::has_allocation(uint64_t address) const {
  return spans_.contains(DeviceMemory::allocation_number(address));
}

bool WrittenSpans::overlaps(Range range) const {
  const auto found = spans_.find(DeviceMemory::allocation_number(range.begin));
  return found != spans_.end() && range.begin < found->second.end &&
         found->second.begin < range.begin + range.bytes;
}

// The accesses of one instruction, by lanes that know the same.
class Races::Visitor {
 public:
  Visitor(Races& races, const Warp& warp, const Knowledge& known, bool is_shared,
          const Touch& touch)
      : races_(&races),
        shadow_(is_shared ? &races.shared_ : &races.global_),
        warp_(&warp),
        known_(&known),
        touch_(touch),
        is_shared_(is_shared),
        writes_(touch.access == Access::kWrite),
        is_early_(!is_shared && warp.cluster->launch->is_dependent && !known.has_waited),
        now_(races.ordering_->now(warp)),
        mark_{.stamp = touch.until.time != 0 ? touch.until : now_,
              .lanes = 1,
              .cluster = warp.cluster->number,
              .pc = warp.pc,
              .warp = warp.number,
              .is_strong = touch.is_strong,
              .is_async = touch.until.time != 0} {}

  // A lane's access is aligned, so it lies in one page.
  [[gnu::flatten]] void visit(LaneMask lanes, const Places& places) {
    for_each_lane(lanes, [&](int lane) {
      begin(lane, {places.addresses[lane], places.bytes});
      visit_page(places.addresses[lane], places.bytes);
    });
  }

  [[gnu::flatten]] void visit(int lane, Range range) {
    begin(lane, range);
    for (const uint64_t end = range.begin + range.bytes; range.begin < end;) {
      const uint64_t next = std::min(end, (range.begin | (Shadow::kPageBytes - 1)) + 1);
      visit_page(range.begin, static_cast<uint32_t>(next - range.begin));
      range.begin = next;
    }
  }

 private:
  void begin(int lane, Range range) {
    lane_ = lane;
    if (mark_.is_async == 0) mark_.lanes = kLaneBit[lane];
    if (is_early_) check_early(range);
    const auto rank = static_cast<uint32_t>(range.begin >> kRankShift);
    if (is_shared_ && rank != warp_->block->rank) {
      races_->visits_[{rank, mark_.stamp.agent, mark_.lanes}] = mark_;
    }
    if (writes_ && !is_shared_) races_->by_this_kernel_.add(range);
  }

  void visit_page(uint64_t address, uint32_t bytes) {
    address_ = address;
    Shadow::Page* page = shadow_->page(address, writes_ || is_shared_);
    if (page == nullptr) return;
    for (Shadow::Cell& cell : page->cells(address % Shadow::kPageBytes, bytes)) {
      writes_ ? write(cell) : read(cell);
    }
    if (writes_ && bytes == Shadow::kPageBytes) page->reset({.write = mark_});
  }

  [[gnu::noinline]] void check_early(Range range) const {
    if (writes_) undefined("lane ", lane_, ": a store to global memory before griddepcontrol.wait");
    if (races_->by_earlier_kernels_.overlaps(range)) {
      undefined("lane ", lane_,
                ": a load before griddepcontrol.wait of what an earlier kernel may be writing");
    }
  }

  [[nodiscard]] bool follows(const Mark& earlier) const {
    if (earlier.cluster != mark_.cluster) {
      const auto found = known_->other_clusters.find(earlier.cluster);
      return found != known_->other_clusters.end() &&
             found->second.covers(earlier.stamp, earlier.lanes);
    }
    const LaneMask own = earlier.stamp.agent == now_.agent ? kLaneBit[lane_] : 0;
    return known_->times.covers(earlier.stamp, earlier.lanes & ~own);
  }

  [[nodiscard]] bool races_with(const Mark& earlier) const {
    return earlier.lanes != 0 && (earlier.is_strong & mark_.is_strong) == 0 && !follows(earlier);
  }

  void check_last_write(const Mark& last) const {
    if (races_with(last)) {
      // Threads may store one value side by side.
      const bool is_harmless = (touch_.changes_none & kLaneBit[lane_]) != 0 && last.is_async == 0;
      if (!is_harmless) report("a race", "nothing orders it after the write", last);
    }
    if (touch_.is_bulk && is_shared_ && last.is_async == 0 &&
        !known_->proxied.covers(last.stamp, last.lanes)) {
      report("a missing fence.proxy.async", "none lies between it and the write", last);
    }
  }

  void write(Shadow::Cell& cell) const {
    check_last_write(cell.write);
    for (const Shadow::Reads* reads = &cell.reads; reads->latest.lanes != 0;
         reads = &shadow_->earlier(*reads)) {
      if (races_with(reads->latest)) {
        report("a race", "nothing orders it after the read", reads->latest);
      }
    }
    cell = {.write = mark_};
  }

  void read(Shadow::Cell& cell) const {
    check_last_write(cell.write);
    if (touch_.is_barrier) return;
    Mark& latest = cell.reads.latest;
    const bool is_same_agent =
        latest.stamp.agent == mark_.stamp.agent && latest.cluster == mark_.cluster;
    if (is_same_agent && latest.stamp.time == mark_.stamp.time) {
      latest.lanes |= mark_.lanes;
      latest.is_strong &= mark_.is_strong;
    } else if (latest.lanes == 0 || (is_same_agent && latest.lanes == mark_.lanes) ||
               follows(latest)) {
      latest = mark_;
    } else {
      shadow_->push(cell.reads, mark_);
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] void report(const char* what, const char* why,
                                                     const Mark& earlier) const {
    const std::string where =
        is_shared_ ? text("offset ", (address_ & kSharedOffsetMask) - kReservedSharedBytes,
                          " of shared memory")
                   : text(Hex{address_}, " in global memory");
    const std::string who =
        earlier.is_async != 0 ? "an asynchronous operation" : text("lanes ", Hex{earlier.lanes});
    undefined(what, ": lane ", lane_, writes_ ? " writes " : " reads ", where, ", and ", why,
              "\n  by ", who, " of ",
              describe(*warp_->cluster->launch, earlier.cluster, earlier.warp, earlier.pc));
  }

  Races* races_;
  Shadow* shadow_;
  const Warp* warp_;
  const Knowledge* known_;
  Touch touch_;
  bool is_shared_;
  bool writes_;
  bool is_early_;
  Stamp now_;
  Mark mark_;
  int lane_ = 0;
  uint64_t address_ = 0;
};

// Each kernel is taken to let the next one start at once, which is the worst case.
void Races::start_launch(const Launch& launch) {
  global_.clear();
  shared_.clear();
  by_earlier_kernels_.add(by_this_kernel_);
  by_this_kernel_.clear();
  if (!launch.is_dependent || !launch.follows_kernel) by_earlier_kernels_.clear();
}

void Races::start_cluster() {
  shared_.wipe();
  visits_.clear();
}

void Races::finish_block(const Block& block) const {
  if (visits_.empty()) return;
  Times known;
  for (const Warp& warp : block.warps) {
    for (const Ordering::View& view : ordering_->views(warp)) known.join(view.known.times);
  }
  for (const auto& [key, mark] : visits_) {
    if (key[0] != block.rank || known.covers(mark.stamp, mark.lanes)) continue;
    undefined("a race: nothing keeps block ", block.rank,
              " of the cluster from exiting before the access to its shared memory\n  by ",
              describe(*block.warps.front().cluster->launch, mark.cluster, mark.warp, mark.pc));
  }
}

// Whether all lanes are in one allocation that no kernel can be writing for them.
bool Races::is_quiet(const Warp& warp, const Places& places) const {
  const uint64_t first = places.addresses[std::countr_zero(places.lanes)];
  uint64_t differences = 0;
  for (const uint64_t address : places.addresses) differences |= address ^ first;
  if (DeviceMemory::allocation_number(first ^ differences) !=
      DeviceMemory::allocation_number(first)) {
    return false;
  }
  const auto has_waited = [](const Ordering::View& view) { return view.known.has_waited; };
  return !by_this_kernel_.has_allocation(first) &&
         (std::ranges::all_of(ordering_->views(warp), has_waited) ||
          !by_earlier_kernels_.has_allocation(first));
}

void Races::check(const Warp& warp, const Places& places, const Touch& touch) {
  if (!places.is_shared && touch.access == Access::kRead && is_quiet(warp, places)) return;
  for (const auto& [lanes, known] : ordering_->views(warp)) {
    if ((lanes & places.lanes) == 0) continue;
    Visitor(*this, warp, known, places.is_shared, touch).visit(lanes & places.lanes, places);
  }
}

void Races::check(const Warp& warp, int lane, bool is_shared, std::span<const Range> ranges,
                  const Touch& touch) {
  for (const auto& [lanes, known] : ordering_->views(warp)) {
    if ((lanes & kLaneBit[lane]) == 0) continue;
    Visitor visitor(*this, warp, known, is_shared, touch);
    for (const Range range : ranges) visitor.visit(lane, range);
  }
}

}  // namespace takt::emulator
