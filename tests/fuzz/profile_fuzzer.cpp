// The input is a hardware profile.

#include "fuzz.h"
#include "takt/cost/hardware.h"

void takt::fuzz(std::string_view input) {
  const Result<HardwareProfile> profile = parse_profile(input);
  if (!profile.ok()) {
    const std::string& message = profile.status().message();
    TAKT_CHECK(std::ranges::all_of(message, [](char c) { return c >= ' ' && c <= '~'; }));
    return;
  }
  const Calibration calibration = profile->calibration.value_or(Calibration{});
  constexpr ModelShape kEightBillion = {4096, 14336, 32, 32, 8, 128, 128256};
  StepShape shape;
  shape.add(/*position=*/1000, /*count=*/1, /*sample_count=*/1);
  shape.add(/*position=*/0, /*count=*/512, /*sample_count=*/1);
  const auto check = [&](const StepCost& cost) {
    const Duration time = calibration.jitter.stretch(cost.predict(shape), TimePoint());
    TAKT_CHECK(time >= Duration::zero());
  };
  for (const int32_t gpus : parallel_sizes(*profile, kEightBillion)) {
    check(*make_step_cost(*profile, kEightBillion, gpus));
  }
  if (profile->calibration) check(*make_step_cost(*profile, calibration.model));
}
