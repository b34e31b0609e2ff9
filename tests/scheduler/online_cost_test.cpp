#include "takt/cost/online_cost.h"

#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <memory>

namespace takt {
namespace {

using namespace std::chrono_literals;

// In nanoseconds.
struct Linear : StepCost {
  Linear(int64_t step, int64_t token, int64_t position, int64_t pair)
      : prices{step, token, position, pair} {}

  Duration predict(const StepShape& shape) const override {
    return std::chrono::nanoseconds(prices[0] + (prices[1] * shape.tokens) +
                                    (prices[2] * shape.decode_context) +
                                    (prices[3] * shape.chunk_pairs));
  }

  std::array<int64_t, 4> prices;
};

std::shared_ptr<const StepCost> guess() {
  return std::make_shared<Linear>(6'000'000, 20'000, 40, 1);
}

StepShape random_shape(uint64_t seed) {
  const auto below = [&](int32_t limit) {
    return static_cast<int32_t>(mix_bits(seed += kGoldenGamma) % static_cast<uint64_t>(limit));
  };
  StepShape shape;
  for (int32_t decodes = 1 + below(32); decodes > 0; --decodes) shape.add(below(2000), 1, 1);
  const int32_t position = below(8000);
  if (below(2) == 0) shape.add(position, 2 + below(500), 1);
  return shape;
}

double ratio(const OnlineCost& cost, const StepCost& truth, const StepShape& shape) {
  return to_seconds(cost.predict(shape)) / to_seconds(truth.predict(shape));
}

TEST(OnlineCost, KeepsAGuessThatIsRight) {
  OnlineCost cost(guess());
  for (uint64_t i = 0; i < 1000; ++i) {
    const StepShape shape = random_shape(i);
    ASSERT_NEAR(ratio(cost, *guess(), shape), 1, 1e-4);
    cost.observe(shape, guess()->predict(shape));
  }
  EXPECT_NEAR(cost.caution(), 1, 1e-3);
}

TEST(OnlineCost, LearnsAMachineOfAnotherShapeWithOrWithoutAGuess) {
  const Linear truth(30'000'000, 1'000'000, 400, 100);
  for (OnlineCost cost : {OnlineCost(guess()), OnlineCost(nullptr)}) {
    for (uint64_t i = 0; i < 1000; ++i) {
      const StepShape shape = random_shape(i);
      if (i >= 500 && shape.chunks > 0) {
        ASSERT_NEAR(ratio(cost, truth, shape), 1, 0.15) << i;
      }
      cost.observe(shape, truth.predict(shape));
    }
  }
}

TEST(OnlineCost, OneHeldUpStepDoesLittleHarmAndNotForLong) {
  OnlineCost cost(guess());
  const StepShape shape = lone_shape(0, 500);
  cost.observe(shape, 1h);
  EXPECT_LT(ratio(cost, *guess(), shape), 2) << "a first step has little to contradict it";
  for (int i = 0; i < 50; ++i) cost.observe(shape, guess()->predict(shape));
  cost.observe(shape, 1h);
  EXPECT_LT(ratio(cost, *guess(), shape), 1.35);
  for (int i = 0; i < 8; ++i) cost.observe(shape, guess()->predict(shape));
  EXPECT_NEAR(ratio(cost, *guess(), shape), 1, 0.01);
}

TEST(OnlineCost, HoursOfNoisyDecodesDoNotSpoilThePriceOfPrefill) {
  OnlineCost cost(guess());
  for (uint64_t i = 0; i < 200'000; ++i) {
    const StepShape shape = lone_shape(static_cast<int32_t>(i % 4000), 1);
    cost.observe(shape, guess()->predict(shape) * (95 + static_cast<int>(mix_bits(i) % 11)) / 100);
  }
  EXPECT_NEAR(ratio(cost, *guess(), lone_shape(0, 1000)), 1, 0.1);
}

TEST(OnlineCost, StepsThatTakeNoTimeLeaveItAbleToRecover) {
  OnlineCost cost(std::make_shared<Linear>(0, 0, 0, 0));
  const StepShape shape = lone_shape(0, 100);
  for (int i = 0; i < 10'000; ++i) cost.observe(shape, i % 2 == 0 ? 0ms : -1ms);
  EXPECT_GT(cost.predict(shape), Duration::zero());
  for (int i = 0; i < 100; ++i) cost.observe(shape, 10ms);
  EXPECT_NEAR(to_milliseconds(cost.predict(shape)), 10, 0.1);
}

}  // namespace
}  // namespace takt
