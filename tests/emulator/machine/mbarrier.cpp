#include "machine/mbarrier.h"

#include "fault.h"
#include "watch/watch.h"

namespace takt::emulator {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;
constexpr uint64_t kValid = 1;  // neither cleared nor poisoned memory has this tag

uint32_t shared_address(const Warp& warp, int lane, const Address& address) {
  const uint64_t value = address.of(warp, lane);
  if (address.space == Space::kGeneric && space_of(value) != Space::kSharedCluster) {
    fail(cudaErrorIllegalAddress, "an mbarrier at ", Hex{value}, ", outside shared memory");
  }
  if (address.space == Space::kShared &&
      &block_of(warp, static_cast<uint32_t>(value)) != warp.block) {
    fail(cudaErrorIllegalAddress, "a shared::cta access names an mbarrier of another block");
  }
  return static_cast<uint32_t>(value);
}

}  // namespace

struct Mbarrier::State {
  uint64_t tag : 2;
  uint64_t parity : 1;
  uint64_t expected : 20;
  uint64_t pending : 20;
  int64_t transactions : 21;
};

Mbarrier::Mbarrier(const Warp& warp, uint32_t address)
    : cluster_(warp.cluster),
      block_(&block_of(warp, address)),
      bytes_(locate(warp, 0, Space::kSharedCluster, address, {8, 8, Access::kWrite})),
      offset_(address & kSharedOffsetMask) {}

Mbarrier::Mbarrier(const Warp& warp, int lane, const Address& address)
    : Mbarrier(warp, shared_address(warp, lane, address)) {}

Mbarrier::State Mbarrier::load() const {
  static_assert(sizeof(State) == 8);
  State state{};
  std::memcpy(&state, bytes_, sizeof(state));
  if (state.tag != kValid) {
    undefined("the mbarrier at offset ", offset_ - kReservedSharedBytes,
              " of shared memory is not initialised, or was overwritten");
  }
  return state;
}

void Mbarrier::store(State state) const {
  if (state.pending == 0 && state.transactions == 0) {
    state.parity ^= 1;
    state.pending = state.expected;
    cluster_->ordering->complete(identity());
  }
  std::memcpy(bytes_, &state, sizeof(state));
  cluster_->changed = true;
}

void Mbarrier::watch_use(const Warp& warp, int lane) const {
  watch_shared(warp, lane, *block_, {offset_, sizeof(State)}, {.is_barrier = true});
}

void Mbarrier::initialise(const Warp& warp, int lane, uint32_t count) const {
  watch_shared(warp, lane, *block_, {offset_, sizeof(State)}, {.access = Access::kWrite});
  if (count < 1 || count > kMaxCount) undefined("an mbarrier count of ", count);
  store({.tag = kValid, .parity = 0, .expected = count, .pending = count, .transactions = 0});
}

void Mbarrier::invalidate() const { std::memset(bytes_, kPoison, sizeof(State)); }

uint32_t Mbarrier::parity() const { return load().parity; }

void Mbarrier::arrive(uint32_t count, bool drops) const {
  State state = load();
  if (count > state.pending) {
    undefined("more arrivals than the ", static_cast<uint32_t>(state.expected),
              " that the mbarrier expects");
  }
  state.pending -= count;
  if (drops) state.expected -= count;
  store(state);
}

void Mbarrier::add_pending_arrival() const {
  State state = load();
  ++state.pending;
  store(state);
}

void Mbarrier::add_transactions(int64_t bytes) const {
  State state = load();
  const int64_t total = state.transactions + bytes;
  if (total < -kMaxCount || total > kMaxCount) undefined("an mbarrier tx-count of ", total);
  state.transactions = total;
  store(state);
}

}  // namespace takt::emulator
