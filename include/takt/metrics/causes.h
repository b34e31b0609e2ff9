#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "takt/core/time.h"

namespace takt {

// What a request was doing or waiting for. Every moment of it has exactly one.
enum class Cause : uint8_t {
  kTokenize,
  kTransfer,     // waiting for its prompt's KV blocks from a prefill server
  kQueueSlots,   // queued while max-num-seqs sequences ran
  kQueueMemory,  // queued while the KV pool had no room
  kQueueBehind,  // queued while steps went to others
  kPrefill,
  kDecode,
  kOthersPrefill,  // running, in steps that other requests' prompts made longer
  kPreempted,      // from losing its KV blocks to its next token
};

inline constexpr std::array kCauses = {
    Cause::kTokenize,    Cause::kTransfer,      Cause::kQueueSlots,
    Cause::kQueueMemory, Cause::kQueueBehind,   Cause::kPrefill,
    Cause::kDecode,      Cause::kOthersPrefill, Cause::kPreempted};

std::string_view cause_name(Cause cause);
std::optional<Cause> cause_named(std::string_view name);

// A span of time, divided by cause.
class Parts {
 public:
  Duration& operator[](Cause cause) { return times_[static_cast<size_t>(cause)]; }
  Duration operator[](Cause cause) const { return times_[static_cast<size_t>(cause)]; }
  Parts& operator+=(const Parts& other);
  Parts& operator-=(const Parts& other);

  Duration total() const;
  Duration queued() const;
  Cause largest() const;  // the first among equals

  bool operator==(const Parts&) const = default;

 private:
  std::array<Duration, kCauses.size()> times_{};
};

}  // namespace takt
