#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "reply.h"

namespace takt {

// Carries one request's answer from whichever thread makes it to the connection. Either side may
// outlive the other.
class Outbox {
 public:
  struct Batch {
    bool streaming = false;
    std::string events;              // in event-stream form
    std::optional<HttpReply> reply;  // once a stream has begun, only its body can be sent
    bool last = false;
  };

  // `wake` is called, under a lock, when there is something new to take.
  explicit Outbox(std::function<void()> wake) : wake_(std::move(wake)) {}

  // ---- For whoever answers

  // The answer will be an event stream, so a long wait may be filled with comments.
  void expect_stream();
  // Returns how many bytes now wait.
  int64_t send_event(std::string_view data);
  void drop_unread();
  void end_stream();
  // The whole answer, or the error that ends a stream.
  void reply(HttpReply reply);
  // `action` runs if the client leaves before the end, or at once if it has.
  void on_abandon(std::function<void()> action);

  // ---- For the connection

  Batch take();
  // Nothing more will be taken.
  void detach();

 private:
  void notify();

  std::mutex mutex_;
  std::function<void()> wake_;  // empty once detached
  std::function<void()> on_abandon_;
  Batch batch_;
  bool notified_ = false;
};

}  // namespace takt
