#include "takt/cost/jitter.h"

#include <gtest/gtest.h>

#include <vector>

#include "takt/backend/sim/models.h"
#include "takt/cost/hardware.h"
#include "tests/support/must.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

// Ten seconds at full speed, and ten at half.
Jitter half_the_time_slow() {
  std::vector<Jitter::Timing> timings(1000, {.seconds = 0.01, .usual_seconds = 0.01});
  timings.insert(timings.end(), 500, {.seconds = 0.02, .usual_seconds = 0.01});
  return Jitter::of(timings);
}

TEST(Jitter, IsEachSlowdownForItsShareOfTheTime) {
  const std::vector<double> slowdowns = half_the_time_slow().slowdowns;
  ASSERT_EQ(slowdowns.size(), 64U);
  EXPECT_NEAR(slowdowns[30], 1, 1e-6);
  EXPECT_NEAR(slowdowns[33], 2, 1e-6);
}

TEST(Jitter, ARunThatIsTooShortSaysNothing) {
  const Jitter jitter = Jitter::of(std::vector<Jitter::Timing>(10, {0.02, 0.01}));
  EXPECT_EQ(jitter.stretch(7ms, TimePoint()), 7ms);
}

TEST(Jitter, ShortStepsAndLongOnesTakeAsLongInAllAsThoseMeasured) {
  const Jitter jitter = half_the_time_slow();
  for (const Duration step : {Duration(10ms), Duration(300ms), Duration(5s)}) {
    TimePoint now;
    for (Duration done{}; done < 15s; done += step) now += jitter.stretch(step, now);
    EXPECT_NEAR(to_seconds(now.time_since_epoch()), 20, 0.2);
  }
}

TEST(Jitter, IsKeptInAProfile) {
  HardwareProfile profile = must(load_profile("h100-sxm"));
  StepShape decode;
  decode.add(0, 1, 1);
  const ModelShape model = shape_of(known_model("llama-3.1-8b").value());
  profile.calibration = {.model = model, .steps = {{decode, 0.01}}, .jitter = {{0.5, 1, 2}}};
  EXPECT_EQ(must(parse_profile(profile_json(profile))).calibration->jitter.slowdowns,
            (std::vector<double>{0.5, 1, 2}));
}

}  // namespace
}  // namespace takt
