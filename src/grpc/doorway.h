#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "takt/core/status.h"
#include "takt/core/time.h"

namespace takt {

// Accepts the gRPC port's connections, on a thread of its own, because gRPC has no limit on them.
// As on the HTTP port, a few past the limit are let in briefly, to make a probe or be told why not.
class Doorway {
 public:
  // `address` is numeric, with IPv6 in brackets.
  static Result<std::unique_ptr<Doorway>> listen(const std::string& address, int port,
                                                 int max_connections);

  Doorway(int listener, int port, int max_connections)
      : listener_(listener), port_(port), max_connections_(max_connections) {}
  ~Doorway();

  int port() const { return port_; }

  // `hand_over` takes ownership of each connection's descriptor.
  void start(std::function<void(int descriptor)> hand_over);
  void stop();

  bool has_surplus() const { return has_surplus_; }
  // `peer` is as gRPC spells it.
  bool is_surplus(const std::string& peer) const;

 private:
  struct Surplus {
    int descriptor;  // our own duplicate, so that gRPC cannot close it and have it reused
    std::string peer;
    TimePoint until;
  };

  void accept_one();
  bool has_room();
  void dismiss_surplus(TimePoint now);

  const int listener_;
  const int port_;
  const int max_connections_;
  std::function<void(int)> hand_over_;
  // gRPC does not say when it closes a connection, but the descriptor then loses its inode.
  std::map<int, ino_t> admitted_;
  TimePoint next_count_;

  mutable std::mutex mutex_;
  std::deque<Surplus> surplus_;  // oldest first
  std::atomic<bool> has_surplus_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace takt
