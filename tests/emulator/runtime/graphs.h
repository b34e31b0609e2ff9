#pragma once

#include <driver_types.h>

#include <map>
#include <memory>
#include <vector>

#include "fault.h"
#include "runtime/streams.h"

namespace takt::emulator {

// Graphs that were captured from one stream, so each is a chain of tasks.
class Graphs {
 public:
  using Chain = std::shared_ptr<const std::vector<Task>>;

  template <class Handle>
  Handle add(Chain chain) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): opaque, and never reused
    const auto handle = reinterpret_cast<Handle>(++handles_);
    chains_[{handle, kIsExecutable<Handle>}] = std::move(chain);
    return handle;
  }

  template <class Handle>
  Chain find(Handle handle) const {
    const auto found = chains_.find({handle, kIsExecutable<Handle>});
    if (found == chains_.end()) fail(cudaErrorInvalidValue, "not a live graph");
    return found->second;
  }

  template <class Handle>
  void destroy(Handle handle) {
    find(handle);
    chains_.erase({handle, kIsExecutable<Handle>});
  }

 private:
  template <class Handle>
  static constexpr bool kIsExecutable = std::is_same_v<Handle, cudaGraphExec_t>;

  std::map<std::pair<const void*, bool>, Chain> chains_;
  uintptr_t handles_ = 0x1000;
};

}  // namespace takt::emulator
