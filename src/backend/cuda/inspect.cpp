#include "src/backend/cuda/inspect.h"

#include <cstddef>
#include <vector>

#include "src/backend/cuda/device.h"
#include "takt/core/bf16.h"

namespace takt::cuda {
namespace {

// The first rows of a device matrix, laid out the same way on the host.
class HostCopy {
 public:
  HostCopy(const RowsView& device, int64_t values) : view_(device) {
    TAKT_CHECK(values % device.width == 0 && values / device.width <= device.count);
    view_.count = static_cast<int32_t>(values / device.width);
    // All ones is NaN in both types, which shows up any kernel that lets padding into a result.
    storage_.resize(view_.bytes(), std::byte{0xff});
  }

  std::vector<std::byte>& storage() { return storage_; }

  template <typename T>
  T& at(size_t index) {
    const size_t width = view_.width;
    return reinterpret_cast<T*>(
        storage_.data())[(index / width * view_.stride()) + (index % width)];
  }

 private:
  RowsView view_;
  std::vector<std::byte> storage_;
};

}  // namespace

Status read_rows(const RowsView& view, std::span<float> values, cudaStream_t stream) {
  HostCopy host(view, std::ssize(values));
  TAKT_RETURN_IF_ERROR(
      download_async(host.storage().data(), view.data, std::ssize(host.storage()), stream));
  TAKT_RETURN_IF_ERROR(synchronise(stream));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = view.is_float ? host.at<float>(i) : to_float(host.at<Bf16>(i));
  }
  return {};
}

Status write_rows(const RowsView& view, std::span<const float> values, cudaStream_t stream) {
  HostCopy host(view, std::ssize(values));
  for (size_t i = 0; i < values.size(); ++i) {
    if (view.is_float) {
      host.at<float>(i) = values[i];
    } else {
      host.at<Bf16>(i) = to_bf16(values[i]);
    }
  }
  TAKT_RETURN_IF_ERROR(
      upload_async(view.data, host.storage().data(), std::ssize(host.storage()), stream));
  return synchronise(stream);
}

}  // namespace takt::cuda
