#include "progress_bar.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "signals.h"

namespace takt {
namespace {

constexpr int kBarWidth = 20;
constexpr size_t kLabelWidth = 30;  // with the rest, the line fits 80 columns

double megabytes(int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

}  // namespace

ProgressBar::ProgressBar(std::string_view verb)
    : verb_(verb),
      terminal_(isatty(STDERR_FILENO) != 0),
      next_at_(Clock::now() + std::chrono::milliseconds(terminal_ ? 300 : 1000)) {}

void ProgressBar::update(std::string_view what, int64_t done_bytes, int64_t total_bytes) {
  const TimePoint now = Clock::now();
  if (what != what_ || done_bytes < started_bytes_ || total_bytes == 0) {
    what_ = what;
    started_at_ = now;
    started_bytes_ = done_bytes;
  }
  if (now < next_at_) return;
  next_at_ = now + std::chrono::milliseconds(terminal_ ? 100 : 5000);

  const double seconds = std::max(to_seconds(now - started_at_), 1e-3);
  const std::string amount =
      total_bytes == 0
          ? "waiting"
          : fmt::format("{:.0f}/{:.0f} MB, {:.0f} MB/s", megabytes(done_bytes),
                        megabytes(total_bytes), megabytes(done_bytes - started_bytes_) / seconds);
  if (!terminal_) {
    spdlog::info("{} {}: {}", verb_, what, amount);
    return;
  }
  const int64_t filled =
      kBarWidth * std::min(done_bytes, total_bytes) / std::max<int64_t>(total_bytes, 1);
  const std::string label = verb_ + " " + what_;
  fmt::print(stderr, "\r\033[K{} [{:<{}}] {}", label.substr(0, kLabelWidth),
             std::string(filled, '#'), kBarWidth, amount);
  drawn_ = true;
}

void ProgressBar::erase() {
  if (drawn_) static_cast<void>(std::fputs("\r\033[K", stderr));
  drawn_ = false;
}

Progress shown_on(ProgressBar& bar) {
  return [&bar](std::string_view what, int64_t done, int64_t total) {
    bar.update(what, done, total);
    return !take_stop_signal(Duration::zero());
  };
}

}  // namespace takt
