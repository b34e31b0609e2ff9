#include "takt/cost/jitter.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <numbers>

#include "step_duration.h"

namespace takt {
namespace {

constexpr size_t kSlowdowns = 64;
constexpr Duration kSpell = std::chrono::milliseconds(50);  // for which a factor holds

// The mean speed in each spell.
std::vector<double> speeds_of(std::span<const Jitter::Timing> timings) {
  const double spell = to_seconds(kSpell);
  std::vector<double> speeds;
  double room = spell;
  double work = 0;
  for (const auto& [seconds, usual_seconds] : timings) {
    double left = seconds;
    while (left >= room) {
      speeds.push_back((work + (room * usual_seconds / seconds)) / spell);
      left -= room;
      room = spell;
      work = 0;
    }
    work += left * usual_seconds / seconds;
    room -= left;
  }
  return speeds;
}

}  // namespace

Jitter Jitter::of(std::span<const Timing> timings) {
  std::vector<double> speeds = speeds_of(timings);
  Jitter jitter;
  if (speeds.size() < kSlowdowns) return jitter;
  std::ranges::sort(speeds, std::greater<>());
  for (size_t i = 0; i < kSlowdowns; ++i) {
    const size_t begin = i * speeds.size() / kSlowdowns;
    const size_t end = (i + 1) * speeds.size() / kSlowdowns;
    double sum = 0;
    for (size_t j = begin; j < end; ++j) sum += speeds[j];
    jitter.slowdowns.push_back(std::clamp(static_cast<double>(end - begin) / sum, 0.01, 100.0));
  }
  return jitter;
}

Duration Jitter::stretch(Duration usual, TimePoint start) const {
  if (slowdowns.empty()) return usual;
  if (usual > kSpell * std::ssize(slowdowns)) {  // it meets them all
    double speeds = 0;
    for (const double slowdown : slowdowns) speeds += 1 / slowdown;
    return step_duration(to_seconds(usual) * std::ssize(slowdowns) / speeds);
  }
  // Multiples of the golden ratio spread evenly, so even a short run meets each factor as often.
  double left = to_seconds(usual);
  Duration taken{};
  for (;;) {
    const Duration since = (start + taken).time_since_epoch();
    const double place = std::fmod(static_cast<double>(since / kSpell) * std::numbers::phi, 1.0);
    const double slowdown = slowdowns[static_cast<size_t>(place * std::ssize(slowdowns))];
    const Duration room = kSpell - (since % kSpell);
    if (left * slowdown <= to_seconds(room)) return taken + step_duration(left * slowdown);
    left -= to_seconds(room) / slowdown;
    taken += room;
  }
}

}  // namespace takt
