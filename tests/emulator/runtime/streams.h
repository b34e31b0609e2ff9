#pragma once

#include <driver_types.h>

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

namespace takt::emulator {

struct Stream;

// A point in a stream: its first `tasks` tasks.
struct Marker {
  std::shared_ptr<Stream> stream;  // null for an event that was never recorded
  uint64_t tasks = 0;
};

struct Task {
  std::function<void()> work;
  std::vector<Marker> after;
};

// The tasks that a stream has been given since cudaStreamBeginCapture. They do not run.
struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Task> tasks;
  bool invalidated = false;
};

struct Stream {
  bool blocking = true;  // ordered with the default stream
  std::deque<Task> queue;
  uint64_t finished = 0;
  uint64_t polled = 0;  // the point that a query last found unfinished
  std::optional<Capture> capture;
};

struct Event {
  bool timed = true;
  Marker marker;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;  // set when the record runs
};

// Streams and events. Work runs only when the host waits for it, and then only the work that it
// waits for, so a missing dependency or synchronisation shows as stale data.
class Streams {
 public:
  // No two devices have a handle in common.
  explicit Streams(int ordinal) : handles_(0x1000 + (uintptr_t{1} << 40) * ordinal) {}

  cudaStream_t create_stream(bool blocking);
  void destroy_stream(cudaStream_t handle);
  cudaEvent_t create_event(bool timed);
  void destroy_event(cudaEvent_t handle);
  Event& event(cudaEvent_t handle);

  Marker enqueue(cudaStream_t handle, std::function<void()> work, Marker after = {});
  // The point at which all that a wait on the stream covers has finished.
  Marker end_of(cudaStream_t handle);

  void begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode);
  std::vector<Task> end_capture(cudaStream_t handle);
  void replay(cudaStream_t handle, const std::vector<Task>& tasks);
  // Each fails the call and spoils the capture: if this stream is capturing, or if any is whose
  // mode forbids this thread to allocate or to wait.
  void refuse_if_capturing(cudaStream_t handle, const char* what,
                           cudaError_t code = cudaErrorStreamCaptureUnsupported);
  void refuse_unsafe_call();

  [[nodiscard]] static bool is_finished(const Marker& marker);
  void wait(const Marker& marker);
  void wait_for_all();
  // The first query of unfinished work fails, and a later one runs it, so that polling loops end.
  bool poll(const Marker& marker);

  [[nodiscard]] uint64_t tasks_run() const { return tasks_run_; }

  // A task has faulted, which ends the context, as on the card.
  [[nodiscard]] bool is_broken() const { return broken_; }

 private:
  const std::shared_ptr<Stream>& find(cudaStream_t handle);
  Marker add_task(cudaStream_t handle, Task task);
  template <class Handle>
  Handle new_handle();

  std::shared_ptr<Stream> default_stream_ = std::make_shared<Stream>();
  std::map<cudaStream_t, std::shared_ptr<Stream>> streams_;
  std::vector<std::shared_ptr<Stream>> destroyed_;  // with work left
  std::map<cudaEvent_t, Event> events_;
  uintptr_t handles_;
  uint64_t tasks_run_ = 0;
  bool broken_ = false;
};

}  // namespace takt::emulator
