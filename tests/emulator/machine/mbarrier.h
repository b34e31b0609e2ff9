#pragma once

#include "machine/address.h"

namespace takt::emulator {

// An mbarrier object. Its state lives in its eight bytes of shared memory, as on the card, so a
// stray store breaks it here too.
class Mbarrier {
 public:
  // `address` is in the shared::cluster space.
  Mbarrier(const Warp& warp, uint32_t address);
  Mbarrier(const Warp& warp, int lane, const Address& address);

  [[nodiscard]] Block& block() const { return *block_; }
  [[nodiscard]] const std::byte* identity() const { return bytes_; }
  // Its address in its own block.
  [[nodiscard]] uint32_t offset() const { return offset_; }

  // Faults unless this use is ordered after the initialisation.
  void watch_use(const Warp& warp, int lane) const;

  void initialise(const Warp& warp, int lane, uint32_t count) const;
  void invalidate() const;
  // The parity of the phase in progress.
  [[nodiscard]] uint32_t parity() const;
  void arrive(uint32_t count, bool drops) const;
  void add_pending_arrival() const;
  // Positive when bytes are expected, negative when they have arrived.
  void add_transactions(int64_t bytes) const;

 private:
  struct State;
  [[nodiscard]] State load() const;
  void store(State state) const;

  Cluster* cluster_;
  Block* block_;
  std::byte* bytes_;
  uint32_t offset_;
};

}  // namespace takt::emulator
