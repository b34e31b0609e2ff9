#include "takt/service/text_workers.h"

#include <algorithm>
#include <utility>

namespace takt {
namespace {

constexpr int64_t kLargeBytes = int64_t{64} << 10;  // some 10 ms of tokenizing
// For each lane. A task counts as at least kLeastBytes, which makes that 16,384 small ones.
constexpr int64_t kMaxWaitingBytes = int64_t{256} << 20;
constexpr int64_t kLeastBytes = int64_t{16} << 10;

}  // namespace

Status TextWorkers::post(int64_t bytes, std::function<void()> task) {
  Lane& lane = bytes > kLargeBytes ? large_ : small_;
  const int64_t cost = std::max(bytes, kLeastBytes);
  if (lane.waiting_bytes.fetch_add(cost) >= kMaxWaitingBytes) {
    lane.waiting_bytes -= cost;
    return resource_exhausted("too many requests are waiting to be tokenized");
  }
  lane.threads.post([&lane, cost, task = std::move(task)] {
    task();
    lane.waiting_bytes -= cost;
  });
  return {};
}

}  // namespace takt
