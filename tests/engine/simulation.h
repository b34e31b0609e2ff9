#pragma once

#include <cstdint>
#include <map>
#include <string_view>

namespace takt {

// How often each rare branch was taken. One that was looked for and never taken counts 0.
using Coverage = std::map<std::string_view, int64_t>;

// Runs the production pipeline on the oracle through the scenario that `seed` draws, and throws at
// the first broken rule. Returns a hash of every step and event.
uint64_t simulate(uint64_t seed, Coverage& coverage);

}  // namespace takt
