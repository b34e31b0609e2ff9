#include "src/backend/cuda/gpu_group.h"

#include <string>

#include "src/backend/cuda/device.h"
#include "src/backend/cuda/library.h"

namespace takt {
namespace {

constexpr int kNcclSum = 0;
constexpr int kNcclFloat32 = 7;
constexpr int kNcclBfloat16 = 9;

int type_of(const cuda::RowsView& rows) { return rows.is_float ? kNcclFloat32 : kNcclBfloat16; }
size_t elements_of(const cuda::RowsView& rows) { return rows.bytes() / rows.element_bytes(); }

// The ranks must choose the same kernels, and each waits for the slowest.
Status check_gpus(int32_t ranks) {
  TAKT_ASSIGN_OR_RETURN(const cuda::DeviceInfo first, cuda::query_device());
  if (first.visible < ranks) {
    return invalid_argument("tensor-parallel-size is " + std::to_string(ranks) +
                            ", and the GPUs visible are " + std::to_string(first.visible) +
                            " (see CUDA_VISIBLE_DEVICES)");
  }
  for (int32_t rank = 1; rank < ranks; ++rank) {
    TAKT_ASSIGN_OR_RETURN(const cuda::DeviceInfo other, cuda::query_device(rank));
    if (other.name == first.name && other.capability == first.capability) continue;
    return invalid_argument("tensor parallelism needs GPUs of one kind, and found " + first.name +
                            " and " + other.name);
  }
  return {};
}

}  // namespace

GpuGroup::~GpuGroup() {
  for (Communicator communicator : communicators_)
    (failed_ ? nccl_.abort : nccl_.destroy)(communicator);
}

Status GpuGroup::initialise(int32_t ranks) {
  TAKT_RETURN_IF_ERROR(check_gpus(ranks));
  TAKT_ASSIGN_OR_RETURN(const cuda::Library library, cuda::Library::load("NCCL", "libnccl.so.2"));
  TAKT_RETURN_IF_ERROR(library.bind("ncclCommInitAll", nccl_.init_all));
  TAKT_RETURN_IF_ERROR(library.bind("ncclCommDestroy", nccl_.destroy));
  TAKT_RETURN_IF_ERROR(library.bind("ncclCommAbort", nccl_.abort));
  TAKT_RETURN_IF_ERROR(library.bind("ncclAllReduce", nccl_.all_reduce));
  TAKT_RETURN_IF_ERROR(library.bind("ncclAllGather", nccl_.all_gather));
  TAKT_RETURN_IF_ERROR(library.bind("ncclGetErrorString", nccl_.error_string));
  std::vector<Communicator> made(ranks);
  // With no list, rank i is on GPU i.
  TAKT_RETURN_IF_ERROR(check_call(nccl_.init_all(made.data(), ranks, nullptr), "ncclCommInitAll"));
  communicators_ = std::move(made);
  return {};
}

Status GpuGroup::all_reduce(int32_t rank, const cuda::RowsView& rows, cudaStream_t stream) {
  return check_call(nccl_.all_reduce(rows.data, rows.data, elements_of(rows), type_of(rows),
                                     kNcclSum, communicators_[rank], stream),
                    "ncclAllReduce");
}

Status GpuGroup::all_gather(int32_t rank, const cuda::RowsView& rows, void* all,
                            cudaStream_t stream) {
  return check_call(nccl_.all_gather(rows.data, all, elements_of(rows), type_of(rows),
                                     communicators_[rank], stream),
                    "ncclAllGather");
}

Status GpuGroup::check_call(int result, const char* call) {
  if (result == 0) return {};
  failed_ = true;
  return internal_error(std::string(call) + " failed: " + nccl_.error_string(result));
}

Result<std::shared_ptr<GpuGroup>> make_gpu_group(int32_t ranks) {
  auto group = std::make_shared<GpuGroup>(ranks);
  TAKT_RETURN_IF_ERROR(group->initialise(ranks));
  return group;
}

}  // namespace takt
