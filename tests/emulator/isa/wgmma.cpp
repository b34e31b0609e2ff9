// The matrix instructions of a warpgroup.
//
// A wgmma may read its operands and write its accumulators at any time until it is waited for.
// The product is computed at issue, and both ends of that interval are then checked: the wait
// faults if an operand in shared memory has changed, and so does an earlier read of an accumulator.

#include <algorithm>

#include "isa/fp8.h"
#include "isa/opcodes.h"
#include "isa/tensor_core.h"
#include "machine/tensor_map.h"

namespace takt::emulator {
namespace {

constexpr uint32_t kRows = kWarpgroupWarps * kTileRows;
constexpr uint32_t kMaxColumns = 256;
constexpr uint32_t kChunkValues = kChunkBytes / sizeof(uint16_t);
constexpr uint32_t kWholeGroup = (1U << kWarpgroupWarps) - 1;

// An operand in shared memory: `rows` (M or N) by 16 of K.
struct SharedTile {
  uint32_t start = 0;
  uint32_t leading_bytes = 0;
  uint32_t stride_bytes = 0;
  uint32_t span = 0;  // of the swizzle
  uint32_t rows = 0;
  bool row_contiguous = false;  // "MN-major": neighbours in memory are rows, not values of k

  // The unswizzled address of the chunk that starts at this row and k.
  [[nodiscard]] uint32_t chunk(uint32_t row, uint32_t k) const {
    const bool plain = span == kChunkBytes;
    if (!row_contiguous) {
      return start + (row / 8 * stride_bytes) + (row % 8 * span) +
             (k / kChunkValues * (plain ? leading_bytes : kChunkBytes));
    }
    const uint32_t row_bytes = row * sizeof(uint16_t);
    return start + (row_bytes / span * (plain ? stride_bytes : leading_bytes)) +
           (row_bytes % span) + (k % 8 * span) + (k / 8 * (plain ? leading_bytes : stride_bytes));
  }
};

SharedTile parse_descriptor(uint64_t descriptor, uint32_t rows, bool row_contiguous) {
  constexpr std::array<uint32_t, 4> kSpans = {kChunkBytes, 128, 64, 32};
  const auto field = [&](int shift) {
    return static_cast<uint32_t>(descriptor >> shift & 0x3FFF) << 4;
  };
  if ((descriptor >> 49 & 7) != 0)
    unsupported("a matrix descriptor with a base offset is not emulated");
  return {field(0), field(16), field(32), kSpans[descriptor >> 62], rows, row_contiguous};
}

std::vector<RawRow> read_tile(const Window& shared, const SharedTile tile) {
  const auto chunk = [&](uint32_t row, uint32_t k) {
    const uint32_t address = swizzled(tile.chunk(row, k), tile.span);
    if (!shared.holds(address, kChunkBytes)) {
      fail(cudaErrorIllegalAddress, "a matrix descriptor reaches offset ", address - shared.begin,
           ", outside the ", shared.bytes, " bytes of shared memory");
    }
    return reinterpret_cast<const uint16_t*>(shared.at(address));
  };
  std::vector<RawRow> rows(tile.rows);
  if (!tile.row_contiguous) {
    for (uint32_t row = 0; row < tile.rows; ++row) {
      std::memcpy(rows[row].data(), chunk(row, 0), kChunkBytes);
      std::memcpy(&rows[row][kChunkValues], chunk(row, kChunkValues), kChunkBytes);
    }
    return rows;
  }
  for (uint32_t row = 0; row < tile.rows; row += kChunkValues) {
    for (uint32_t k = 0; k < kTileDepth; ++k) {
      const uint16_t* values = chunk(row, k);
      for (uint32_t i = 0; i < kChunkValues; ++i) rows[row + i][k] = values[i];
    }
  }
  return rows;
}

struct Multiply {
  Type type;
  std::vector<Register> accumulators;
  std::vector<Register> a_fragment;  // empty when A is in shared memory
  Register a_descriptor;
  Register b_descriptor;
  Predicate accumulates;
  bool is_fp8 = false;  // 32 of K in the bytes of 16, multiplied as two halves of `type`, bf16
  bool negates = false;
  bool a_row_contiguous = false;
  bool b_row_contiguous = false;
};

Warpgroup& group_of(const Warp& warp) {
  const size_t index = warp.index / kWarpgroupWarps;
  if (index >= warp.block->warpgroups.size()) undefined("wgmma in an incomplete warpgroup");
  return warp.block->warpgroups[index];
}

std::span<Warp> warps_of_group(const Warp& warp) {
  return std::span(warp.block->warps)
      .subspan(warp.index - (warp.index % kWarpgroupWarps), kWarpgroupWarps);
}

// An operand counts as the whole of each swizzle atom (8 rows of `span` bytes) that it has part of.
void watch_tile(const Warp& warp, const SharedTile& tile) {
  const Touch touch{
      .is_bulk = true,
      .until = warp.cluster->ordering->in_queue(warp, Queue::kProducts, warp.wgmma_committed + 1)};
  const uint32_t atom_bytes = 8 * tile.span;
  const uint32_t atom_rows = tile.row_contiguous ? tile.span / sizeof(uint16_t) : 8;
  const uint32_t atom_depth = tile.row_contiguous ? 8 : tile.span / sizeof(uint16_t);
  for (uint32_t k = 0; k < kTileDepth; k += atom_depth) {
    Range run;  // of adjacent atoms
    for (uint32_t row = 0; row < tile.rows; row += atom_rows) {
      const uint32_t atom = tile.chunk(row, k) & ~(tile.span - 1);
      if (atom != run.begin + run.bytes) {
        watch_shared(warp, 0, *warp.block, std::exchange(run, {atom, 0}), touch);
      }
      run.bytes += atom_bytes;
    }
    watch_shared(warp, 0, *warp.block, run, touch);
  }
}

// Reads an operand, and leaves a check that it stays as it is until the wait.
std::vector<RawRow> read_operand(const Warp& warp, Register descriptor, uint32_t rows,
                                 bool row_contiguous) {
  const uint64_t bits = warp.value(descriptor, 0);
  for (const Warp& peer : warps_of_group(warp)) {
    if (peer.value(descriptor, 0) != bits || peer.value(descriptor, kWarpSize - 1) != bits) {
      undefined("the threads of the warpgroup give different matrix descriptors");
    }
  }
  const SharedTile tile = parse_descriptor(bits, rows, row_contiguous);
  const Window* shared = &warp.block->shared;
  std::vector<RawRow> values = read_tile(*shared, tile);
  watch_tile(warp, tile);
  group_of(warp).in_flight.emplace_back(warp.wgmma_committed + 1, [shared, tile, values] {
    if (std::memcmp(read_tile(*shared, tile).data(), values.data(), tile.rows * sizeof(RawRow)) !=
        0) {
      undefined("the operand at offset ", tile.start - shared->begin,
                " of shared memory was overwritten while a wgmma could still read it");
    }
  });
  return values;
}

void prepare_accumulators(Warp& warp, const Multiply& multiply) {
  const LaneMask accumulating = warp.test(multiply.accumulates);
  if (accumulating != 0 && accumulating != kAllLanes) undefined("scale-d differs between lanes");
  warp.wgmma_issued = warp.wgmma_committed + 1;
  for (const Register accumulator : multiply.accumulators) {
    warp.wgmma_group_of_slot[accumulator.slot] = warp.wgmma_issued;
    if (accumulating == 0) warp.values<float>(accumulator) = {};
  }
}

std::vector<RawRow> widen_half(const std::vector<RawRow>& fp8, size_t half) {
  std::vector<RawRow> rows(fp8.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    const auto* codes = reinterpret_cast<const uint8_t*>(fp8[row].data()) + (half * kTileDepth);
    for (int k = 0; k < kTileDepth; ++k) rows[row][k] = kE4m3AsBf16[codes[k]];
  }
  return rows;
}

// `a` is empty when A is in registers.
void add_product(const Warp& last, const Multiply& multiply, const std::vector<RawRow>& a,
                 std::vector<RawRow> b) {
  if (multiply.negates) {
    for (RawRow& column : b) {
      for (uint16_t& bits : column) bits ^= 0x8000;
    }
  }
  std::array<Panel, kMaxColumns / kPanelColumns> panels;
  for (uint32_t column = 0; column < b.size(); column += kPanelColumns) {
    prepare(&b[column], multiply.type, panels[column / kPanelColumns]);
  }
  for (Warp& warp : warps_of_group(last)) {
    RowTile tile;
    if (a.empty()) {
      prepare(gather_rows(warp, multiply.a_fragment).data(), multiply.type, tile);
    } else {
      prepare(&a[size_t{warp.index % kWarpgroupWarps} * kTileRows], multiply.type, tile);
    }
    multiply_add(warp, tile, panels, multiply.accumulators);
  }
}

void run_multiply(const Warp& last, const Multiply& multiply) {
  if (last.cluster->launch->settings.skips_products) return;
  const auto columns = static_cast<uint32_t>(multiply.accumulators.size() * 2);
  std::vector<RawRow> b =
      read_operand(last, multiply.b_descriptor, columns, multiply.b_row_contiguous);
  std::vector<RawRow> a;
  if (multiply.a_fragment.empty()) {
    a = read_operand(last, multiply.a_descriptor, kRows, multiply.a_row_contiguous);
  }
  for (Warp& warp : warps_of_group(last)) prepare_accumulators(warp, multiply);
  if (!multiply.is_fp8) return add_product(last, multiply, a, std::move(b));
  for (const size_t half : {0, 1}) {
    add_product(last, multiply, widen_half(a, half), widen_half(b, half));
  }
}

Multiply take_multiply(Decoder& decoder) {
  const bool is_fp8 = decoder.has("e4m3");
  if (!decoder.take_with_prefix("m64n").ends_with(is_fp8 ? "k32" : "k16")) {
    unsupported("this shape");
  }
  decoder.require({"f32"});
  Multiply multiply{.type = is_fp8 ? Type{Type::Kind::kBrainFloat, 16} : decoder.type(),
                    .is_fp8 = is_fp8};
  if (is_fp8) {
    decoder.require({"e4m3", "e4m3"});
  } else if (decoder.type().kind != multiply.type.kind) {
    unsupported("this type");
  }
  multiply.accumulators = decoder.destinations(kF32);
  if (decoder.peek_operand().kind == ptx::Operand::Kind::kList) {
    multiply.a_fragment = decoder.sources(kU32);
  } else {
    multiply.a_descriptor = decoder.source(kU64);
  }
  multiply.b_descriptor = decoder.source(kU64);
  multiply.accumulates = decoder.predicate();
  multiply.negates = decoder.immediate() != decoder.immediate();
  if (!is_fp8) {
    if (multiply.a_fragment.empty()) multiply.a_row_contiguous = decoder.immediate() != 0;
    multiply.b_row_contiguous = decoder.immediate() != 0;
  } else if (!multiply.a_fragment.empty()) {
    unsupported("FP8 with A in registers");
  }
  decoder.forget_registers();
  return multiply;
}

// The four warps meet, and the last to arrive computes for all. That makes it one operation of the
// warpgroup, as on the card, where one thread may release a buffer on behalf of all four warps.
void decode_multiply(Decoder& decoder) {
  decoder.emit([multiply = take_multiply(decoder)](Warp& warp, LaneMask lanes) {
    if (!is_whole_warp(warp, lanes)) return Flow::kRetry;
    // The ISA asks for less, but CUTLASS and Triton keep this rule, and it needs no register's
    // history.
    if (!warp.has_wgmma_fence) undefined("a group of wgmma instructions without a wgmma.fence");
    warp.cluster->ordering->gather(warp, lanes);
    watch_product(warp);
    Warpgroup& group = group_of(warp);
    if (group.waiting != 0 && group.meeting_point != &multiply) {
      undefined("the warps of a warpgroup execute different wgmma instructions");
    }
    group.meeting_point = &multiply;
    group.waiting |= 1U << (warp.index % kWarpgroupWarps);
    warp.cluster->changed = true;
    if (group.waiting == kWholeGroup) {
      run_multiply(warp, multiply);
      group.waiting = 0;
    }
    return Flow::kNext;
  });
  decoder.emit([](Warp& warp, LaneMask) {
    const bool waiting = (group_of(warp).waiting >> (warp.index % kWarpgroupWarps) & 1) != 0;
    return waiting ? Flow::kRetry : Flow::kNext;
  });
}

// A late wait ends only after a whole round in which no warp could move, so that a producer which
// was released too early does overwrite the operands.
void decode_wait(Decoder& decoder) {
  const auto newest = static_cast<uint32_t>(decoder.immediate());
  decoder.emit([](Warp& warp, LaneMask lanes) {
    if (!is_aligned(warp, lanes)) return Flow::kRetry;
    warp.cluster->changed = true;
    return Flow::kYield;
  });
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    const bool is_held = warp.cluster->idle_rounds == 0 && !warp.cluster->schedule.is_prompt();
    const uint32_t through = warp.wgmma_committed - std::min(newest, warp.wgmma_committed);
    auto& in_flight = group_of(warp).in_flight;
    for (; !in_flight.empty() && in_flight.front().first <= through; in_flight.pop_front()) {
      if (is_held) return Flow::kRetry;
      in_flight.front().second();
    }
    warp.wgmma_retired = std::max(warp.wgmma_retired, through);
    Ordering& ordering = *warp.cluster->ordering;
    ordering.await(warp, lanes, ordering.in_queue(warp, Queue::kProducts, through));
    warp.cluster->changed = true;
    return Flow::kNext;
  });
}

void decode_operation(Decoder& decoder) {
  decoder.require({"sync", "aligned"});
  if (decoder.take("mma_async")) return decode_multiply(decoder);
  if (decoder.take("wait_group")) return decode_wait(decoder);
  const bool commits = decoder.take("commit_group");
  if (!commits) decoder.require({"fence"});
  decoder.emit([=](Warp& warp, LaneMask lanes) {
    if (!is_aligned(warp, lanes)) return Flow::kRetry;
    if (commits) ++warp.wgmma_committed;
    warp.has_wgmma_fence = !commits;
    return Flow::kNext;
  });
}

}  // namespace

bool decode_wgmma(Decoder& decoder) { return dispatch(decoder, {{"wgmma", decode_operation}}); }

}  // namespace takt::emulator
