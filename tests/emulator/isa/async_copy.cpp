// cp.async and its bulk and tensor forms.
//
// The destination of a copy into shared memory is poisoned at issue and filled when the schedule
// says. If that is late, both a read before the wait and a refill of a buffer still in use give
// NaN.

#include "isa/opcodes.h"
#include "machine/mbarrier.h"
#include "machine/tensor_map.h"

namespace takt::emulator {
namespace {

constexpr uint32_t kTensorAlignment = 128;

void decode_thread_copy(Decoder& decoder) {
  const Address to = decoder.address(decoder.space());
  const Address from = decoder.address(decoder.space());
  const auto bytes = static_cast<uint32_t>(decoder.immediate());
  Register source_bytes = decoder.symbols().constant(bytes, false);
  Predicate ignores_source = kFalse;
  if (decoder.operands_left() > (decoder.has("L2::cache_hint") ? 1 : 0)) {
    if (decoder.symbols().is_predicate(decoder.peek_operand().name)) {
      ignores_source = decoder.predicate();
    } else {
      source_bytes = decoder.source(kU32);
    }
  }
  decoder.take_cache_hints();
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    const Lanes<uint32_t>& counts = warp.values<uint32_t>(source_bytes);
    const LaneMask reading = lanes & ~warp.test(ignores_source);
    LaneMask whole = 0;
    for_each_lane(reading, [&](int lane) { whole |= counts[lane] == bytes ? kLaneBit[lane] : 0; });
    const Lanes<std::byte*> targets = locate(warp, lanes, to, {bytes, bytes, Access::kWrite});
    const Lanes<std::byte*> sources = locate(warp, whole, from, {bytes, bytes});
    const uint32_t ticket = warp.cluster->ordering->take_ticket(warp);
    const Stamp until = warp.cluster->ordering->in_queue(warp, Queue::kCopies, ticket);
    watch_lanes(warp, lanes, to, bytes, {.access = Access::kWrite, .until = until});
    watch_lanes(warp, whole, from, bytes, {.until = until});
    for_each_lane(lanes, [&](int lane) {
      AsyncCopy copy{targets[lane], nullptr, bytes, (reading >> lane & 1) != 0 ? counts[lane] : 0,
                     ticket};
      if (copy.source_bytes > bytes) undefined("src-size ", copy.source_bytes, " exceeds cp-size");
      if (copy.source_bytes == bytes) {
        copy.from = sources[lane];
      } else if (copy.source_bytes != 0) {
        copy.from = locate(warp, lane, from.space, from.of(warp, lane), {copy.source_bytes, bytes});
        watch_global(warp, lane, Range{from.of(warp, lane), copy.source_bytes}, {.until = until});
      }
      std::memset(copy.to, kPoison, bytes);
      if (warp.cluster->schedule.is_prompt()) copy.finish();
      warp.async_copies[lane].add(copy);
    });
  });
}

void start_transfer(Cluster& cluster, Transfer transfer) {
  if (cluster.schedule.is_prompt()) return transfer.finish();
  cluster.transfers.push_back(std::move(transfer));
}

// The arrival happens when the thread's earlier copies have finished.
void decode_copy_arrival(Decoder& decoder) {
  decoder.require({"arrive", "b64"});
  const bool counts_itself = !decoder.take("noinc");
  const Address address = decoder.address(decoder.space());
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const Mbarrier barrier(warp, lane, address);
      if (counts_itself) barrier.add_pending_arrival();
      CommitGroups<AsyncCopy>& copies = warp.async_copies[lane];
      Ordering* ordering = warp.cluster->ordering;
      const Stamp all = ordering->in_queue(warp, Queue::kCopies, ordering->take_ticket(warp));
      barrier.watch_use(warp, lane);
      const auto finish = [=, &copies, count = copies.added()] {
        copies.retire_first(count, [](AsyncCopy& copy) { copy.finish(); });
        ordering->deliver(barrier.identity(), all);
        barrier.arrive(1, false);
      };
      start_transfer(*warp.cluster, {warp.block, barrier.identity(), finish});
    });
  });
}

void decode_thread_groups(Decoder& decoder, std::string_view name) {
  const bool commits = name != "wait_group";
  const bool waits = name != "commit_group";
  const auto newest = static_cast<uint32_t>(commits ? 0 : decoder.immediate());
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    uint32_t ticket = 0;
    const auto finish = [&](AsyncCopy& copy) {
      copy.finish();
      ticket = std::max(ticket, copy.ticket);
    };
    for_each_lane(lanes, [&](int lane) {
      if (commits) warp.async_copies[lane].commit();
      if (waits) warp.async_copies[lane].retire_older(newest, finish);
    });
    Ordering& ordering = *warp.cluster->ordering;
    ordering.await(warp, lanes, ordering.in_queue(warp, Queue::kCopies, ticket));
  });
}

void await_bulk_stores(Warp& warp, int lane, uint32_t newest, bool reads_only) {
  uint32_t ticket = 0;
  warp.bulk_stores[lane].visit_older(newest, [&](BulkStore& store) {
    store.read();
    store.is_awaited = true;
    ticket = store.ticket;
  });
  Ordering& ordering = *warp.cluster->ordering;
  ordering.await(warp, kLaneBit[lane], ordering.in_queue(warp, Queue::kStoreReads, ticket));
  if (reads_only) return;
  warp.bulk_stores[lane].retire_older(newest, [](BulkStore& store) { store.finish(); });
  ordering.await(warp, kLaneBit[lane], ordering.in_queue(warp, Queue::kStoreWrites, ticket));
}

void decode_bulk_groups(Decoder& decoder, std::string_view name) {
  if (name == "commit_group") {
    return decoder.emit([](Warp& warp, LaneMask lanes) {
      for_each_lane(lanes, [&](int lane) { warp.bulk_stores[lane].commit(); });
    });
  }
  const bool reads_only = decoder.take("read");
  const auto newest = static_cast<uint32_t>(decoder.immediate());
  // A late wait ends only after a whole round in which no warp could move, so that one which reuses
  // the source too early does spoil the store.
  decoder.emit([](Warp& warp, LaneMask) {
    warp.cluster->changed = true;
    return Flow::kYield;
  });
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (warp.cluster->idle_rounds == 0 && !warp.cluster->schedule.is_prompt()) return Flow::kRetry;
    warp.cluster->changed = true;
    for_each_lane(lanes, [&](int lane) { await_bulk_stores(warp, lane, newest, reads_only); });
    return Flow::kNext;
  });
}

// The global side of one thread's bulk copy: a box of a tensor, or plain bytes.
struct GlobalSide {
  DeviceMemory* memory = nullptr;
  std::optional<Box> box;
  uint64_t address = 0;
  uint32_t bytes = 0;
  bool is_skipped = false;

  [[nodiscard]] Request shared_request(Access access) const {
    return {bytes, box ? kTensorAlignment : kChunkBytes, access};
  }
  void watch(const Warp& warp, int lane, const Touch& touch) const {
    if (box) return watch_global(warp, lane, *box, touch);
    watch_global(warp, lane, Range{address, bytes}, touch);
  }
  void load(std::byte* image) const {
    if (is_skipped) return;
    if (box) return load_box(*memory, *box, image);
    std::memcpy(image, memory->translate(address, bytes), bytes);
  }
  void store(const std::byte* image) const {
    if (is_skipped) return;
    if (box) return store_box(*memory, *box, image);
    std::memcpy(memory->translate(address, bytes), image, bytes);
  }
};

struct BulkOperands {
  Address shared;
  Address global;                     // of the data, or of the tensor map
  std::vector<Register> coordinates;  // empty without a tensor
  Register bytes;

  [[nodiscard]] GlobalSide evaluate(const Warp& warp, int lane) const {
    GlobalSide side{.memory = warp.cluster->memory,
                    .address = global.of(warp, lane),
                    .is_skipped = warp.cluster->launch->settings.skips_products};
    if (coordinates.empty()) {
      side.bytes = warp.values<uint32_t>(bytes)[lane];
      if (side.bytes == 0 || side.bytes % kChunkBytes != 0) {
        undefined("a bulk copy of ", side.bytes, " bytes, which is not a positive multiple of 16");
      }
      locate(warp, lane, Space::kGlobal, side.address, {side.bytes, kChunkBytes});
      return side;
    }
    Box box{.map = TensorMap::read(locate_map(warp, lane, side.address)),
            .shared_address = static_cast<uint32_t>(shared.of(warp, lane))};
    if (box.map.rank != coordinates.size()) undefined("the tensor map has rank ", box.map.rank);
    for (size_t axis = 0; axis < coordinates.size(); ++axis) {
      box.corner[axis] = warp.values<int32_t>(coordinates[axis])[lane];
    }
    if (int64_t{box.corner[0]} * box.map.element_bytes % kChunkBytes != 0) {
      undefined("the box starts at element ", box.corner[0],
                ", which is not on a 16-byte boundary");
    }
    side.bytes = box.map.box_bytes();
    side.box = box;
    return side;
  }

  // Whether a lower one of `lanes` asks for the very same copy.
  [[nodiscard]] bool is_repeat(const Warp& warp, LaneMask lanes, int lane) const {
    lanes &= (kLaneBit[lane] - 1) & warp.lanes_like(shared.base, lane) &
             warp.lanes_like(global.base, lane);
    if (coordinates.empty()) lanes &= warp.lanes_like(bytes, lane);
    for (const Register coordinate : coordinates) lanes &= warp.lanes_like(coordinate, lane);
    return lanes != 0;
  }

  static const std::byte* locate_map(const Warp& warp, int lane, uint64_t address) {
    if (space_of(address) == Space::kLocal || space_of(address) == Space::kSharedCluster) {
      fail(cudaErrorIllegalAddress,
           "a tensor map must be in global memory or a __grid_constant__ parameter");
    }
    return locate(warp, lane, Space::kGeneric, address, {sizeof(CUtensorMap), 64});
  }
};

// Returns what a thread must wait for to have the data.
Stamp start_load(Warp& warp, int lane, const GlobalSide& side, uint32_t target,
                 const Mbarrier& barrier) {
  if (&block_of(warp, target) != &barrier.block()) {
    undefined("the mbarrier is not in the block that the data goes to");
  }
  std::byte* image =
      locate(warp, 0, Space::kSharedCluster, target, side.shared_request(Access::kWrite));
  Ordering* ordering = warp.cluster->ordering;
  const Stamp until = ordering->start_copy(barrier.identity());
  watch_shared(warp, lane, barrier.block(), {barrier.offset(), sizeof(uint64_t)},
               {.is_barrier = true, .until = until});
  watch_shared(warp, lane, barrier.block(), {target, side.bytes},
               {.access = Access::kWrite, .is_bulk = true, .until = until});
  if (!side.is_skipped) std::memset(image, kPoison, side.bytes);
  const auto finish = [=] {
    side.load(image);
    ordering->deliver(barrier.identity(), until);
    barrier.add_transactions(-int64_t{side.bytes});
  };
  start_transfer(*warp.cluster, {&barrier.block(), barrier.identity(), finish});
  return until;
}

void decode_bulk_load(Decoder& decoder, const BulkOperands& operands) {
  decoder.require({"mbarrier::complete_tx::bytes"});
  const Address barrier_address = decoder.address(Space::kSharedCluster);
  const bool multicasts = decoder.take("multicast::cluster");
  const Register ranks = multicasts ? decoder.source(kTypeOf<uint16_t>) : Register{};
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const GlobalSide side = operands.evaluate(warp, lane);
      const auto target = static_cast<uint32_t>(operands.shared.of(warp, lane));
      const Mbarrier barrier(warp, lane, barrier_address);
      Stamp until;
      if (!multicasts) until = start_load(warp, lane, side, target, barrier);
      for_each_lane(multicasts ? warp.value(ranks, lane) & UINT16_MAX : 0, [&](int rank) {
        const auto block = static_cast<uint32_t>(rank + 1) << kRankShift;
        until = start_load(warp, lane, side, block | (target & kSharedOffsetMask),
                           Mbarrier(warp, block | barrier.offset()));
      });
      side.watch(warp, lane, {.is_bulk = true, .until = until});
    });
  });
}

void decode_bulk_store(Decoder& decoder, const BulkOperands& operands) {
  decoder.require({"bulk_group"});
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const GlobalSide side = operands.evaluate(warp, lane);
      const uint64_t address = operands.shared.of(warp, lane);
      const std::byte* source =
          locate(warp, lane, Space::kShared, address, side.shared_request(Access::kRead));
      Ordering& ordering = *warp.cluster->ordering;
      BulkStore store{.source = {source, side.bytes},
                      .write = [side](const std::byte* image) { side.store(image); },
                      .ticket = ordering.take_ticket(warp)};
      const Stamp read = ordering.in_queue(warp, Queue::kStoreReads, store.ticket);
      const Stamp written = ordering.in_queue(warp, Queue::kStoreWrites, store.ticket);
      watch_shared(warp, lane, *warp.block, {address, side.bytes},
                   {.is_bulk = true, .until = read});
      // CUTLASS has a whole warp issue one store.
      if (!operands.is_repeat(warp, lanes, lane)) {
        side.watch(warp, lane, {.access = Access::kWrite, .is_bulk = true, .until = written});
      }
      if (warp.cluster->schedule.is_prompt()) store.finish();
      warp.bulk_stores[lane].add(std::move(store));
    });
  });
}

void decode_bulk_copy(Decoder& decoder) {
  const bool is_tensor = decoder.take("tensor");
  decoder.take_one_of({"1d", "2d", "3d", "4d", "5d"});
  decoder.take("tile");
  if (decoder.take("prefetch")) {
    decoder.require({"L2", "global"});
    decoder.operand();
    if (!is_tensor) decoder.source(kU32);
    return decoder.take_cache_hints();
  }
  const Space to = decoder.space();
  const bool stores = to == Space::kGlobal;
  if (decoder.space() != (stores ? Space::kShared : Space::kGlobal)) unsupported("this direction");
  const ptx::Operand& first = decoder.operand();
  const ptx::Operand& second = decoder.operand();
  const ptx::Operand& global = stores ? first : second;
  BulkOperands operands{.shared = decoder.address(stores ? second : first, Space::kSharedCluster),
                        .global = decoder.address(global, Space::kGlobal)};
  if (is_tensor) {
    operands.coordinates = decoder.sources(global.elements.back(), kU32);
    operands.global.offset += static_cast<int64_t>(generic_base(operands.global.space));
  } else {
    operands.bytes = decoder.source(kU32);
  }
  if (stores) {
    decode_bulk_store(decoder, operands);
  } else {
    decode_bulk_load(decoder, operands);
  }
  decoder.take_cache_hints();
}

void decode_copy(Decoder& decoder) {
  decoder.require({"async"});
  const bool is_bulk = decoder.take("bulk");
  const std::string_view name = decoder.take_one_of({"commit_group", "wait_group", "wait_all"});
  if (is_bulk) return name.empty() ? decode_bulk_copy(decoder) : decode_bulk_groups(decoder, name);
  if (decoder.take("mbarrier")) return decode_copy_arrival(decoder);
  return name.empty() ? decode_thread_copy(decoder) : decode_thread_groups(decoder, name);
}

}  // namespace

bool decode_async_copy(Decoder& decoder) { return dispatch(decoder, {{"cp", decode_copy}}); }

}  // namespace takt::emulator
