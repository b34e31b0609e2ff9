// cp.async and its bulk and tensor forms.
//
// The destination of a copy into shared memory is poisoned at issue and filled as late as the ISA
// allows. So both a read before the wait and a refill of a buffer still in use give NaN.

#include "isa/opcodes.h"
#include "machine/mbarrier.h"
#include "machine/tensor_map.h"

namespace takt::emulator {
namespace {

constexpr uint32_t kTensorAlignment = 128;

void finish_copy(const AsyncCopy& copy) { copy.finish(); }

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
    for_each_lane(lanes, [&](int lane) {
      AsyncCopy copy{targets[lane], nullptr, bytes, (reading >> lane & 1) != 0 ? counts[lane] : 0};
      if (copy.source_bytes > bytes) undefined("src-size ", copy.source_bytes, " exceeds cp-size");
      if (copy.source_bytes == bytes) {
        copy.from = sources[lane];
      } else if (copy.source_bytes != 0) {
        copy.from = locate(warp, lane, from.space, from.of(warp, lane), {copy.source_bytes, bytes});
      }
      std::memset(copy.to, kPoison, bytes);
      warp.async_copies[lane].add(copy);
    });
  });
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
      const auto finish = [barrier, &copies, count = copies.added()] {
        copies.retire_first(count, finish_copy);
        barrier.arrive(1, false);
      };
      warp.cluster->transfers.push_back({warp.block, barrier.identity(), finish});
    });
  });
}

void decode_thread_groups(Decoder& decoder, std::string_view name) {
  const bool commits = name != "wait_group";
  const bool waits = name != "commit_group";
  const auto newest = static_cast<uint32_t>(commits ? 0 : decoder.immediate());
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      if (commits) warp.async_copies[lane].commit();
      if (waits) warp.async_copies[lane].retire_older(newest, finish_copy);
    });
  });
}

void decode_bulk_groups(Decoder& decoder, std::string_view name) {
  if (name == "commit_group") {
    return decoder.emit([](Warp& warp, LaneMask lanes) {
      for_each_lane(lanes, [&](int lane) { warp.bulk_stores[lane].commit(); });
    });
  }
  const bool reads_only = decoder.take("read");
  const auto newest = static_cast<uint32_t>(decoder.immediate());
  // The wait ends only after a whole round in which no warp could move, so that one which reuses
  // the source too early does spoil the store.
  decoder.emit([](Warp& warp, LaneMask) {
    warp.cluster->changed = true;
    return Flow::kYield;
  });
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (warp.cluster->idle_rounds == 0) return Flow::kRetry;
    warp.cluster->changed = true;
    for_each_lane(lanes, [&](int lane) {
      if (reads_only) {
        warp.bulk_stores[lane].visit_older(newest, [](BulkStore& store) { store.read(); });
      } else {
        warp.bulk_stores[lane].retire_older(newest, [](BulkStore& store) { store.finish(); });
      }
    });
    return Flow::kNext;
  });
}

// The global side of one thread's bulk copy: a box of a tensor, or plain bytes.
struct GlobalSide {
  DeviceMemory* memory = nullptr;
  std::optional<Box> box;
  uint64_t address = 0;
  uint32_t bytes = 0;

  [[nodiscard]] Request shared_request(Access access) const {
    return {bytes, box ? kTensorAlignment : kChunkBytes, access};
  }
  void load(std::byte* image) const {
    if (box) return load_box(*memory, *box, image);
    std::memcpy(image, memory->translate(address, bytes), bytes);
  }
  void store(const std::byte* image) const {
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
    GlobalSide side{.memory = warp.cluster->memory, .address = global.of(warp, lane)};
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

  static const std::byte* locate_map(const Warp& warp, int lane, uint64_t address) {
    if (space_of(address) == Space::kLocal || space_of(address) == Space::kSharedCluster) {
      fail(cudaErrorIllegalAddress,
           "a tensor map must be in global memory or a __grid_constant__ parameter");
    }
    return locate(warp, lane, Space::kGeneric, address, {sizeof(CUtensorMap), 64});
  }
};

void start_load(Warp& warp, const GlobalSide& side, uint32_t target, const Mbarrier& barrier) {
  if (&block_of(warp, target) != &barrier.block()) {
    undefined("the mbarrier is not in the block that the data goes to");
  }
  std::byte* image =
      locate(warp, 0, Space::kSharedCluster, target, side.shared_request(Access::kWrite));
  std::memset(image, kPoison, side.bytes);
  const auto finish = [=] {
    side.load(image);
    barrier.add_transactions(-int64_t{side.bytes});
  };
  warp.cluster->transfers.push_back({&barrier.block(), barrier.identity(), finish});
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
      if (!multicasts) return start_load(warp, side, target, barrier);
      for_each_lane(warp.value(ranks, lane) & UINT16_MAX, [&](int rank) {
        const auto block = static_cast<uint32_t>(rank + 1) << kRankShift;
        start_load(warp, side, block | (target & kSharedOffsetMask),
                   Mbarrier(warp, block | barrier.offset()));
      });
    });
  });
}

void decode_bulk_store(Decoder& decoder, const BulkOperands& operands) {
  decoder.require({"bulk_group"});
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const GlobalSide side = operands.evaluate(warp, lane);
      const std::byte* source = locate(warp, lane, Space::kShared, operands.shared.of(warp, lane),
                                       side.shared_request(Access::kRead));
      warp.bulk_stores[lane].add(
          {{source, side.bytes}, [side](const std::byte* image) { side.store(image); }});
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
