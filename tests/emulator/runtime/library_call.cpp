#include "runtime/library_call.h"

#include "runtime/device.h"

namespace takt::emulator {

cudaError_t enqueue_library_call(cudaStream_t stream, const char* name,
                                 std::vector<DeviceRange> ranges,
                                 std::function<void(const std::vector<std::byte*>&)> work) {
  return api_call([&](Device& device) {
    device.streams.enqueue(
        stream, [&device, name, used = std::move(ranges), run = std::move(work)] {
          std::vector<std::byte*> pointers;
          try {
            for (const auto& [start, bytes] : used) {
              pointers.push_back(bytes == 0 ? nullptr
                                            : device.memory.translate(address_of(start), bytes));
            }
          } catch (const Fault& fault) {
            fail(fault.code(), name, ", buffer ", pointers.size(), ": ", fault.what());
          }
          run(pointers);
        });
  });
}

}  // namespace takt::emulator
