#include "takt/metrics/causes.h"

#include <algorithm>
#include <numeric>

namespace takt {
namespace {

constexpr std::array<std::string_view, kCauses.size()> kNames = {
    "tokenize", "transfer", "queue_slots",    "queue_memory", "queue_behind",
    "prefill",  "decode",   "others_prefill", "preempted"};

}  // namespace

std::string_view cause_name(Cause cause) { return kNames.at(static_cast<size_t>(cause)); }

std::optional<Cause> cause_named(std::string_view name) {
  for (const Cause cause : kCauses) {
    if (cause_name(cause) == name) return cause;
  }
  return std::nullopt;
}

Parts& Parts::operator+=(const Parts& other) {
  for (const Cause cause : kCauses) (*this)[cause] += other[cause];
  return *this;
}

Parts& Parts::operator-=(const Parts& other) {
  for (const Cause cause : kCauses) (*this)[cause] -= other[cause];
  return *this;
}

Duration Parts::total() const { return std::accumulate(times_.begin(), times_.end(), Duration{}); }

Duration Parts::queued() const {
  return (*this)[Cause::kQueueSlots] + (*this)[Cause::kQueueMemory] + (*this)[Cause::kQueueBehind];
}

Cause Parts::largest() const {
  return kCauses.at(std::ranges::max_element(times_) - times_.begin());
}

}  // namespace takt
