#include "doorway.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

namespace takt {
namespace {

constexpr size_t kMaxSurplus = 256;
constexpr std::chrono::seconds kSurplusStay{5};
constexpr std::chrono::milliseconds kPause{100};

void set_option(int descriptor, int level, int name, int value) {
  // If this fails the socket is dead, and its first use will say so.
  setsockopt(descriptor, level, name, &value, sizeof value);
}

ino_t inode_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

// The host and the port of one end of a socket.
std::pair<std::string, std::string> name_of(int descriptor, decltype(getsockname) end) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (end(descriptor, address, &size) == 0) {
    getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  }
  return {host.data(), port.data()};
}

std::string peer_of(int descriptor) {
  constexpr std::string_view kMapped = "::ffff:";
  auto [host, port] = name_of(descriptor, getpeername);
  if (host.starts_with(kMapped)) host.erase(0, kMapped.size());
  const bool ipv6 = host.find(':') != std::string::npos;
  return (ipv6 ? "ipv6:%5B" + host + "%5D:" : "ipv4:" + host + ":") + port;
}

}  // namespace

Result<std::unique_ptr<Doorway>> Doorway::listen(const std::string& address, int port,
                                                 int max_connections) {
  const std::string host =
      address.starts_with('[') ? address.substr(1, address.size() - 2) : address;
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  TAKT_CHECK(getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) == 0);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);

  const int listener = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (listener >= 0) {
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(listener, found->ai_addr, found->ai_addrlen) == 0 &&
        ::listen(listener, SOMAXCONN) == 0) {
      return std::make_unique<Doorway>(listener, std::stoi(name_of(listener, getsockname).second),
                                       max_connections);
    }
  }
  const std::string cause = std::generic_category().message(errno);
  if (listener >= 0) close(listener);
  return unavailable("cannot listen on " + address + ":" + std::to_string(port) +
                     " (host, grpc-port): " + cause);
}

Doorway::~Doorway() {
  stop();
  dismiss_surplus(kNever);
  close(listener_);
}

void Doorway::start(std::function<void(int descriptor)> hand_over) {
  hand_over_ = std::move(hand_over);
  thread_ = std::thread([this] {
    while (!stopping_) {
      pollfd watched{.fd = listener_, .events = POLLIN};
      if (poll(&watched, 1, kPause.count()) > 0 && !stopping_) accept_one();
      dismiss_surplus(Clock::now());
    }
  });
  pthread_setname_np(thread_.native_handle(), "takt-accept");
}

void Doorway::stop() {
  stopping_ = true;
  shutdown(listener_, SHUT_RDWR);  // which ends the poll
  if (thread_.joinable()) thread_.join();
}

bool Doorway::is_surplus(const std::string& peer) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(surplus_, peer, &Surplus::peer) > 0;
}

void Doorway::accept_one() {
  const int descriptor = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (descriptor < 0) {
    // Out of descriptors, most likely: trying again at once would spin.
    if (errno != EAGAIN && errno != ECONNABORTED) std::this_thread::sleep_for(kPause);
    return;
  }
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  admitted_.erase(descriptor);
  if (has_room()) {
    admitted_[descriptor] = inode_of(descriptor);
  } else {
    const std::scoped_lock lock(mutex_);
    const int own = surplus_.size() < kMaxSurplus ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : -1;
    if (own < 0) {
      close(descriptor);
      return;
    }
    surplus_.push_back(
        {.descriptor = own, .peer = peer_of(descriptor), .until = Clock::now() + kSurplusStay});
    has_surplus_ = true;
  }
  hand_over_(descriptor);
}

bool Doorway::has_room() {
  if (const TimePoint now = Clock::now();
      std::ssize(admitted_) >= max_connections_ && now >= next_count_) {
    std::erase_if(admitted_,
                  [](const auto& entry) { return inode_of(entry.first) != entry.second; });
    // A count that finds no room is not repeated for every connection of a flood.
    if (std::ssize(admitted_) >= max_connections_) next_count_ = now + kPause;
  }
  return std::ssize(admitted_) < max_connections_;
}

void Doorway::dismiss_surplus(TimePoint now) {
  const std::scoped_lock lock(mutex_);
  for (; !surplus_.empty() && surplus_.front().until <= now; surplus_.pop_front()) {
    shutdown(surplus_.front().descriptor, SHUT_RDWR);
    close(surplus_.front().descriptor);
  }
  has_surplus_ = !surplus_.empty();
}

}  // namespace takt
