// A stand-in for the part of NCCL that takt uses. It checks arguments against the documented
// contract and each rank's calls against the others', and computes on the host, in stream order.

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>

#include "nccl/meeting.h"
#include "runtime/library_call.h"

struct ncclComm {  // NOLINT(readability-identifier-naming): named by ncclComm_t
  int rank = 0;
  int ranks = 0;
  int device = 0;
  int calls = 0;
  std::shared_ptr<takt::emulator::Meeting> meeting;
  // Each collective that a stream or a graph still has holds a copy.
  std::shared_ptr<const bool> in_use = std::make_shared<const bool>();
};

namespace takt::emulator {
namespace {

ncclResult_t refuse(ncclResult_t result, const char* why) {
  std::fprintf(stderr, "takt emulator: NCCL: %s\n", why);
  return result;
}

// For tests of what a program does about a rank that fails or hangs.
bool is_broken_on_purpose(ncclComm& communicator) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets it meanwhile
  const char* setting = std::getenv("TAKT_EMULATOR_BROKEN_COLLECTIVE");
  const std::string name =
      std::to_string(communicator.rank) + ":" + std::to_string(++communicator.calls);
  if (setting != nullptr && name + ":hang" == setting)
    std::this_thread::sleep_for(std::chrono::hours(1));
  return setting != nullptr && name == setting;
}

ncclResult_t start(const Collective& call, const void* from, void* to, ncclComm_t communicator,
                   cudaStream_t stream) {
  if (communicator == nullptr) return refuse(ncclInvalidArgument, "a null communicator");
  if (call.type != ncclFloat32 && call.type != ncclBfloat16) {
    return refuse(ncclInvalidArgument, "the stand-in takes float32 and bf16");
  }
  int device = -1;
  if (cudaGetDevice(&device) != cudaSuccess) return ncclUnhandledCudaError;
  if (device != communicator->device)
    return refuse(ncclInvalidUsage, "the communicator is of another device");
  const size_t result_bytes = call.bytes() * (call.gathers ? communicator->ranks : 1);
  const auto offset =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(from) - reinterpret_cast<uintptr_t>(to));
  const bool overlaps =
      offset > -static_cast<int64_t>(call.bytes()) && offset < static_cast<int64_t>(result_bytes);
  if (overlaps &&
      offset != static_cast<int64_t>(call.gathers ? communicator->rank * call.bytes() : 0)) {
    return refuse(ncclInvalidArgument, "the buffers overlap, and not as an in-place call's do");
  }
  if (is_broken_on_purpose(*communicator))
    return refuse(ncclSystemError, "broken by TAKT_EMULATOR_BROKEN_COLLECTIVE");
  const cudaError_t error =
      enqueue_library_call(stream, call.gathers ? "ncclAllGather" : "ncclAllReduce",
                           {{from, call.bytes()}, {to, result_bytes}},
                           [call, own = *communicator](const std::vector<std::byte*>& buffers) {
                             own.meeting->attend(own.rank, call, buffers[0], buffers[1]);
                           });
  return error == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

}  // namespace

extern "C" {

ncclResult_t ncclCommInitAll(ncclComm_t* communicators, int ranks, const int* devices) {
  int visible = 0;
  if (cudaGetDeviceCount(&visible) != cudaSuccess) return ncclUnhandledCudaError;
  if (communicators == nullptr || ranks < 1 || ranks > visible) {
    return refuse(ncclInvalidArgument, "there must be a GPU for each rank");
  }
  if (devices != nullptr) return refuse(ncclInvalidUsage, "the stand-in takes no list of devices");
  const auto meeting = std::make_shared<Meeting>(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    communicators[rank] =
        new ncclComm{.rank = rank, .ranks = ranks, .device = rank, .meeting = meeting};
  }
  return ncclSuccess;
}

// The real one would hang, and the result of a destructor's call is seldom looked at.
ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (communicator != nullptr && communicator->in_use.use_count() > 1) {
    refuse(ncclInvalidUsage,
           "a communicator was destroyed while a graph or a stream still used it");
    std::abort();
  }
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  if (operation != ncclSum) return refuse(ncclInvalidArgument, "the stand-in only sums");
  return start({.gathers = false, .count = count, .type = type}, from, to, communicator, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return start({.gathers = true, .count = count, .type = type}, from, to, communicator, stream);
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclSuccess) return "no error";
  if (result == ncclSystemError) return "unhandled system error";
  return result == ncclUnhandledCudaError ? "unhandled cuda error" : "invalid argument or usage";
}

}  // extern "C"
}  // namespace takt::emulator
