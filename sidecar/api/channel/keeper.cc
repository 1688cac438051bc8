#include "sidecar/api/channel/keeper.h"

#include <openssl/crypto.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "sidecar/io/threads.h"

namespace varve::api {
namespace {

constexpr size_t kMostAccepted = 128;

bool has_hung_up(const UniqueFd& socket) {
  pollfd watched{socket.get(), POLLRDHUP};
  return ::poll(&watched, 1, 0) > 0;
}

}  // namespace

bool has_sent(const UniqueFd& socket, const std::string& secret) {
  std::string said(secret.size(), '\0');
  return ::recv(socket.get(), said.data(), said.size(), MSG_DONTWAIT) > 0 &&
         CRYPTO_memcmp(said.data(), secret.data(), secret.size()) == 0;
}

Channel::Channel(UniqueFd connected, control::Parts& parts, const v1::Branch& named)
    : socket(std::move(connected)),
      caller(
          parts, nullptr, [this] { return has_hung_up(socket); }, nullptr),
      branch(caller, named) {}

Keeper::Keeper() : epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw Error::system("could not watch a channel");
}

Keeper::~Keeper() {
  const std::lock_guard lock(mutex_);
  is_closing_ = true;
  for (const auto& [id, channel] : channels_) ::shutdown(channel->socket.get(), SHUT_RDWR);
}

Keeper::Id Keeper::watch(const UniqueFd& socket, uint32_t events) {
  const Id id = ++last_id_;
  epoll_event wanted{events, {.u64 = id}};
  if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, socket.get(), &wanted) != 0)
    throw Error::system("could not watch a channel");
  return id;
}

void Keeper::add(std::unique_ptr<Channel> channel, std::shared_ptr<ChannelListener> listener) {
  const std::lock_guard lock(mutex_);
  if (is_closing_) return;
  // First, since once the socket is watched nothing must fail.
  if (!is_running_) thread_ = std::jthread([this] { run(); });
  is_running_ = true;
  if (listener) {
    listener_id_ = watch(listener->socket, EPOLLIN);
    listener_ = std::move(listener);
  }
  const Id id = watch(channel->socket, channel->pages ? EPOLLRDHUP : EPOLLIN);
  channels_[id] = std::move(channel);
}

bool Keeper::is_idle() const {
  const std::lock_guard lock(mutex_);
  return !is_running_;
}

void Keeper::run() {
  io::name_thread("varve channels");
  std::shared_ptr<const WalRing> ring;
  for (bool goes_on = has_channels(); goes_on;) {
    epoll_event event{};
    if (::epoll_wait(epoll_.get(), &event, 1, -1) != 1) continue;
    const Id id = event.data.u64;
    std::unique_lock lock(mutex_);
    if (const auto found = channels_.find(id); found != channels_.end()) {
      Channel& channel = *found->second;
      lock.unlock();
      if (channel.wal && channel.wal->serve(ring)) continue;
      remove(id, channel);
      goes_on = has_channels();
    } else {
      const auto listener = listener_;
      const bool is_listener = id == listener_id_;
      lock.unlock();
      is_listener ? accept(*listener) : admit(id, listener.get());
    }
  }
}

// Anybody on the host can connect, so nothing here waits for them. Whoever is turned away for any
// reason calls OpenChannel, and learns it there.
void Keeper::accept(const ChannelListener& listener) {
  UniqueFd socket(::accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && errno != EAGAIN && errno != EINTR) {
    // Such as for want of descriptors, which would otherwise keep us busy.
    const std::lock_guard lock(mutex_);
    listener_.reset();
    listener_id_ = 0;
  }
  if (!socket || peer_of(socket.get()).uid != ::geteuid()) return;
  if (accepted_.size() == kMostAccepted) accepted_.erase(accepted_.begin());
  try {
    const Id id = watch(socket, EPOLLIN | EPOLLONESHOT);
    accepted_[id] = std::move(socket);
  } catch (const Error&) {
  }
}

void Keeper::admit(Id id, const ChannelListener* listener) {
  auto entry = accepted_.extract(id);
  if (entry.empty() || listener == nullptr) return;
  UniqueFd& socket = entry.mapped();
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket.get(), nullptr);
  if (!has_sent(socket, listener->secret)) return;
  ::send(socket.get(), listener->proof.data(), listener->proof.size(), MSG_NOSIGNAL);
  try {
    add(listener->open(std::move(socket)));
  } catch (const std::exception&) {
  }
}

void Keeper::remove(Id id, const Channel& channel) {
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, channel.socket.get(), nullptr);
  std::unique_lock lock(mutex_);
  const auto removed = channels_.extract(id);
  lock.unlock();  // Freeing it waits for its reads.
}

// Once this has said no, the thread must end.
bool Keeper::has_channels() {
  const std::lock_guard lock(mutex_);
  if (!channels_.empty()) return true;
  listener_.reset();
  listener_id_ = 0;
  accepted_.clear();
  return is_running_ = false;
}

}  // namespace varve::api
