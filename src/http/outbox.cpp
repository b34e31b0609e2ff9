#include "outbox.h"

#include <utility>

namespace takt {

void Outbox::expect_stream() {
  const std::scoped_lock lock(mutex_);
  batch_.streaming = true;
}

int64_t Outbox::send_event(std::string_view data) {
  const std::scoped_lock lock(mutex_);
  if (!wake_) return 0;
  if (batch_.events.empty()) batch_.events.reserve(data.size() + 8);
  batch_.events.append("data: ").append(data).append("\n\n");
  notify();
  return std::ssize(batch_.events);
}

void Outbox::drop_unread() {
  const std::scoped_lock lock(mutex_);
  std::string().swap(batch_.events);
}

void Outbox::end_stream() {
  const std::scoped_lock lock(mutex_);
  batch_.last = true;
  notify();
}

void Outbox::reply(HttpReply reply) {
  const std::scoped_lock lock(mutex_);
  batch_.reply = std::move(reply);
  batch_.last = true;
  notify();
}

void Outbox::on_abandon(std::function<void()> action) {
  std::unique_lock lock(mutex_);
  if (wake_) {
    on_abandon_ = std::move(action);
  } else if (!batch_.last) {
    lock.unlock();
    action();
  }
}

Outbox::Batch Outbox::take() {
  const std::scoped_lock lock(mutex_);
  notified_ = false;
  return std::exchange(batch_, {.streaming = batch_.streaming, .last = batch_.last});
}

void Outbox::detach() {
  std::unique_lock lock(mutex_);
  wake_ = nullptr;
  const std::function<void()> action = std::exchange(on_abandon_, nullptr);
  const bool ended = batch_.last;
  lock.unlock();
  if (action && !ended) action();
}

void Outbox::notify() {
  if (wake_ && !std::exchange(notified_, true)) wake_();
}

}  // namespace takt
