#include "tests/engine/simulation.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

namespace takt {
namespace {

constexpr uint64_t kSeeds = 5000;

TEST(Simulation, EverySeedKeepsEveryRuleAndEveryRareBranchIsTaken) {
  Coverage coverage;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    ASSERT_NO_THROW(simulate(seed, coverage)) << "seed " << seed;
  }
  // Exact, because a branch is missing from the map if the code that counts it never ran.
  EXPECT_EQ(coverage.size(), 51U);
  for (const auto& [branch, taken] : coverage) {
    EXPECT_GT(taken, 0) << "no seed reached: " << branch;
    RecordProperty(std::string(branch), std::to_string(taken));
  }
}

TEST(Simulation, TheSameCallsGiveTheSameStepsAndEvents) {
  Coverage coverage;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    ASSERT_EQ(simulate(seed, coverage), simulate(seed, coverage)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace takt
