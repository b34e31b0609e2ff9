// The entry points behind counters.h.

#include "runtime/device.h"
#include "watch/tally.h"

namespace takt::emulator {

extern "C" {

int cudaEmulatorStartCounting(const std::vector<Buffer>* buffers, Results results) {
  return api_call([&](Device& device) {
    device.streams.wait_for_all();
    device.tally = std::make_shared<Tally>(device.memory, *buffers);
    device.skips_products = results == Results::kSkipped;
  });
}

int cudaEmulatorStopCounting(std::vector<LaunchCounts>* launches) {
  return api_call([&](Device& device) {
    if (!device.tally) fail(cudaErrorIllegalState, "the emulator is not counting");
    device.streams.wait_for_all();
    output(launches) = std::move(device.tally->launches);
    device.tally.reset();
    device.skips_products = false;
  });
}

}  // extern "C"
}  // namespace takt::emulator
