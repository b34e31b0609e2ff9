#include "signals.h"

#include <csignal>
#include <initializer_list>

namespace takt {
namespace {

sigset_t set_of(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  return signals;
}

bool take(const sigset_t& signals, Duration wait) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(wait);
  const timespec timeout{.tv_sec = seconds.count(),
                         .tv_nsec = std::chrono::nanoseconds(wait - seconds).count()};
  return sigtimedwait(&signals, nullptr, &timeout) > 0;
}

}  // namespace

void hold_stop_signals() {
  const sigset_t signals = set_of({SIGTERM, SIGINT, SIGHUP});
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool take_stop_signal(Duration wait) { return take(set_of({SIGTERM, SIGINT}), wait); }

bool take_reload_signal() { return take(set_of({SIGHUP}), Duration::zero()); }

}  // namespace takt
