#include "watch/tally.h"

#include "fault.h"
#include "machine/warp_turn.h"
#include "watch/main_loops.h"

namespace takt::emulator {
namespace {

constexpr uint32_t kBanks = 32;
constexpr uint32_t kBankBytes = 4;
constexpr uint32_t kSectorBytes = 32;

// The different values of address / unit among some lanes, in order.
class Distinct {
 public:
  Distinct(const Places& places, LaneMask lanes, uint32_t unit) {
    uint64_t* last = values_.data();
    for_each_lane(lanes, [&](int lane) { *last++ = places.addresses[lane] / unit; });
    std::sort(values_.data(), last);
    count_ = std::unique(values_.data(), last) - values_.data();
  }
  [[nodiscard]] std::span<const uint64_t> values() const { return {values_.data(), count_}; }

 private:
  Lanes<uint64_t> values_;
  size_t count_;
};

// A pass serves 128 bytes: the warp, half of it or a quarter, by the size of the access. It is
// repeated for each further word that those lanes want from one bank.
void count_passes(const Places& places, AccessCounts& counts) {
  const uint32_t unit = std::max(places.bytes, kBankBytes);
  const uint32_t width = kBanks * kBankBytes / unit;
  for (uint32_t first = 0; first < kWarpSize; first += width) {
    const LaneMask lanes = places.lanes & (kAllLanes >> (kWarpSize - width) << first);
    if (lanes == 0) continue;
    const Distinct wanted(places, lanes, unit);
    std::array<uint32_t, kBanks> demands{};
    for (const uint64_t index : wanted.values()) ++demands[index % width];
    counts.transactions += std::ranges::max(demands);
    ++counts.least_transactions;
  }
}

}  // namespace

Tally::Tally(const DeviceMemory& memory, const std::vector<Buffer>& buffers) : memory_(&memory) {
  for (const Buffer& buffer : buffers) {
    if (buffer.bytes == 0) continue;
    const auto start = reinterpret_cast<uint64_t>(buffer.start);
    const Region region = region_at(start);
    if (region.buffer != nullptr || region.end < start + buffer.bytes) {
      fail(cudaErrorInvalidValue, "the buffer '", buffer.name, "' overlaps another");
    }
    buffers_[start + buffer.bytes] = buffer;
  }
}

Tally::Region Tally::region_at(uint64_t address) const {
  const auto next = buffers_.upper_bound(address);
  if (next == buffers_.end()) return {UINT64_MAX};
  const auto start = reinterpret_cast<uint64_t>(next->second.start);
  return address < start ? Region{start} : Region{next->first, &next->second};
}

BlockCounts& Tally::block_counts(const Warp& warp) {
  const Extent& grid = warp.cluster->launch->grid;
  const Extent& index = warp.block->index;
  return launches.back().blocks[index[0] + (grid[0] * (index[1] + (size_t{grid[1]} * index[2])))];
}

void Tally::start_launch(const Launch& launch) {
  traffic_.clear();
  accesses_.clear();
  launches.push_back(
      {.kernel = launch.program->name,
       .block_threads = static_cast<uint32_t>(volume(launch.block)),
       .cluster_blocks = static_cast<uint32_t>(volume(launch.cluster)),
       .shared_bytes = launch.program->static_shared_bytes + launch.dynamic_shared_bytes,
       .blocks = std::vector<BlockCounts>(volume(launch.grid))});
}

void Tally::count_global(const Warp& warp, Range range, Access access) {
  const bool writes = access == Access::kWrite;
  BlockCounts& block = block_counts(warp);
  (writes ? block.written_bytes : block.read_bytes) += range.bytes;
  const Range allocation = memory_->allocation_around(range.begin);
  std::vector<Traffic>& all = launches.back().traffic;
  for (const uint64_t end = range.begin + range.bytes; range.begin < end;) {
    const auto [region_end, buffer] = region_at(range.begin);
    const auto [entry, is_new] = traffic_.try_emplace({allocation.begin, buffer}, all.size());
    if (is_new) {
      all.push_back({buffer != nullptr ? buffer->name : "", allocation.begin, allocation.bytes});
    }
    Traffic& traffic = all[entry->second];
    const uint64_t bytes = std::min(end, region_end) - range.begin;
    (writes ? traffic.written_bytes : traffic.read_bytes) += bytes;
    range.begin += bytes;
  }
}

void Tally::count(const Warp& warp, const Places& places, const Touch& touch) {
  AccessCounts& counts = accesses_[{warp.pc, places.is_shared}];
  ++counts.executions;
  if (places.is_shared) return count_passes(places, counts);
  const Distinct addresses(places, places.lanes, 1);
  for (const uint64_t address : addresses.values()) {
    count_global(warp, {address, places.bytes}, touch.access);
    if (touch.is_atomic) count_global(warp, {address, places.bytes}, Access::kRead);
  }
  const size_t bytes = addresses.values().size() * places.bytes;
  const Distinct sectors(places, places.lanes, kSectorBytes);
  counts.transactions += sectors.values().size();
  counts.least_transactions += round_up(bytes, kSectorBytes) / kSectorBytes;
}

void Tally::finish_launch(const Launch& launch) {
  const std::vector<bool> in_main_loop = find_main_loops(*launch.program);
  for (auto& [key, counts] : accesses_) {
    const Origin& origin = launch.program->origins[key.first];
    counts.line = origin.line;
    counts.text = on_one_line(origin.text);
    counts.is_shared = key.second;
    counts.in_main_loop = in_main_loop[key.first];
    launches.back().accesses.push_back(std::move(counts));
  }
}

}  // namespace takt::emulator
