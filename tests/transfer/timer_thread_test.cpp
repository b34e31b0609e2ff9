#include <gtest/gtest.h>

#include <future>
#include <memory>
#include <vector>

#include "takt/transfer/timers.h"

namespace takt {
namespace {

using namespace std::chrono_literals;

TEST(TimerThread, RunsTasksWhenDueAndEqualsInOrder) {
  TimerThread timers;
  std::vector<int> order;
  std::promise<TimePoint> last;
  const TimePoint start = timers.now();
  timers.post([&] {
    timers.post_at(start + 20ms, [&] { last.set_value(timers.now()); });
    timers.post_at(start + 10ms, [&] { order.push_back(2); });
    timers.post_at(start + 10ms, [&] { order.push_back(3); });
    timers.post_at(start, [&] { order.push_back(1); });
  });
  EXPECT_GE(last.get_future().get(), start + 20ms);
  EXPECT_EQ(order, (std::vector{1, 2, 3}));
}

TEST(TimerThread, StoppingDropsWhatWaitsAndWhatComesLater) {
  TimerThread timers;
  const auto held = std::make_shared<int>(0);
  timers.post_at(timers.now() + 1h, [held] { ++*held; });
  timers.stop();
  timers.post([held] { ++*held; });
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_EQ(*held, 0);
}

}  // namespace
}  // namespace takt
