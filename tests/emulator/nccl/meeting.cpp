#include "nccl/meeting.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "fault.h"
#include "takt/core/bf16.h"

namespace takt::emulator {
namespace {

template <class T>
T element(const std::byte* values, size_t index) {
  T value;
  std::memcpy(&value, values + (index * sizeof(T)), sizeof(T));
  return value;
}

}  // namespace

std::string Collective::describe() const {
  return (gathers ? "an all-gather of " : "an all-reduce of ") + std::to_string(count) +
         (type == ncclFloat32 ? " float32" : " bf16");
}

void Meeting::attend(int rank, const Collective& call, const std::byte* from, std::byte* to) {
  std::unique_lock lock(mutex_);
  seats_[rank] = {call, from, to};
  const uint64_t round = round_;
  if (fault_.empty() && ++present_ == seats_.size()) {
    compute();
    present_ = 0;
    ++round_;
  } else if (!ended_.wait_for(lock, std::chrono::minutes(1),
                              [&] { return round_ > round || !fault_.empty(); })) {
    fault_ = "some rank never came to " + call.describe();
  }
  ended_.notify_all();
  if (!fault_.empty()) throw Fault(cudaErrorLaunchFailure, "NCCL: " + fault_);
}

void Meeting::compute() {
  const Collective& call = seats_[0].call;
  for (size_t rank = 1; rank < seats_.size(); ++rank) {
    if (seats_[rank].call == call) continue;
    fault_ = "rank 0 called " + call.describe() + ", and rank " + std::to_string(rank) + " " +
             seats_[rank].call.describe();
    return;
  }
  std::vector<std::byte> result;
  if (call.gathers) {
    for (const Seat& seat : seats_)
      result.insert(result.end(), seat.from, seat.from + call.bytes());
  } else {
    result = sum();
  }
  for (const Seat& seat : seats_) std::ranges::copy(result, seat.to);
}

// As in a ring, each partial sum is rounded to the type.
std::vector<std::byte> Meeting::sum() const {
  const Collective& call = seats_[0].call;
  std::vector<std::byte> sums(call.bytes());
  for (const Seat& seat : seats_) {
    for (size_t i = 0; i < call.count; ++i) {
      if (call.type == ncclFloat32) {
        const float value = element<float>(sums.data(), i) + element<float>(seat.from, i);
        std::memcpy(&sums[i * sizeof value], &value, sizeof value);
      } else {
        const Bf16 value = to_bf16(to_float(element<Bf16>(sums.data(), i)) +
                                   to_float(element<Bf16>(seat.from, i)));
        std::memcpy(&sums[i * sizeof value], &value, sizeof value);
      }
    }
  }
  return sums;
}

}  // namespace takt::emulator
