#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "takt/core/backend.h"
#include "takt/service/generate.h"

namespace takt {

// Answers every prompt with the bytes of a script, repeated. Tests can hold its steps or break it.
class ScriptedBackend : public Backend {
 public:
  int depth() const override { return 1; }
  void launch(const Step& step) override { samples_ = step.samples; }

  Status collect(StepResult& result) override {
    std::unique_lock lock(mutex_);
    ++steps_begun_;
    changed_.notify_all();
    changed_.wait(lock, [this] { return !held_; });
    result.samples.clear();
    for (const Sample& sample : samples_) {
      const size_t index = sample.position - sample.prompt_length;
      result.samples.push_back({.token = static_cast<uint8_t>(script_[index % script_.size()])});
    }
    result.finished_at = Clock::now();
    return fault_;
  }

  void say(std::string script) {
    const std::scoped_lock lock(mutex_);
    script_ = std::move(script);
  }

  void hold() {
    const std::scoped_lock lock(mutex_);
    held_ = true;
  }

  void release(Status fault = {}) {
    const std::scoped_lock lock(mutex_);
    held_ = false;
    fault_ = std::move(fault);
    changed_.notify_all();
  }

  void await_first_step() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return steps_begun_ > 0; });
  }

 private:
  std::vector<Sample> samples_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string script_ = "abc";
  bool held_ = false;
  int steps_begun_ = 0;
  Status fault_;
};

// A client. Read `deltas` and `dropped` after await().
class RecordingSink : public ResponseSink {
 public:
  int64_t send(const std::string& /*request_id*/, const Delta& delta) override {
    TAKT_CHECK(!closed());
    deltas.push_back(delta);
    return reads ? 0 : std::ssize(deltas);
  }

  void drop_unread() override { dropped = true; }

  void close(const Status& status) override {
    const std::scoped_lock lock(mutex_);
    TAKT_CHECK(!status_);
    status_ = status;
    changed_.notify_all();
  }

  bool closed() {
    const std::scoped_lock lock(mutex_);
    return status_.has_value();
  }

  Status await() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::minutes(1), [this] { return status_.has_value(); });
    return status_.value_or(internal_error("the stream was never closed"));
  }

  std::string text(int index = 0) const {
    std::string text;
    for (const Delta& delta : deltas) {
      if (delta.index == index) text += delta.text;
    }
    return text;
  }

  Usage usage() const { return deltas.at(deltas.size() - 1).usage; }
  Finish finish() const { return deltas.at(deltas.size() - 1).finish.value_or(Finish{}); }

  bool reads = true;  // otherwise each delta leaves a byte unread
  std::vector<Delta> deltas;
  bool dropped = false;

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Status> status_;
};

}  // namespace takt
