#include "sidecar/io/tcp_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include "common/error.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::io {
namespace {

// They must leave the store its files.
size_t room_for_strangers(size_t wanted) {
  rlimit files{RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(wanted, files.rlim_cur / 8);
}

}  // namespace

TcpServer::TcpServer(const char* name, UniqueFd listener, TlsContext tls, size_t most_strangers,
                     Handler handler)
    : name_(name),
      listener_(std::move(listener)),
      most_strangers_(room_for_strangers(most_strangers)),
      handler_(std::move(handler)),
      tls_(std::move(tls)) {
  if (listener_) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

TcpServer::~TcpServer() {
  stop();
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return visits_.empty(); });
}

void TcpServer::set_tls(TlsContext tls) {
  const std::lock_guard lock(mutex_);
  tls_ = std::move(tls);
}

void TcpServer::stop() {
  thread_ = {};
  const std::lock_guard lock(mutex_);
  for (const Visit& each : visits_) ::shutdown(each.socket, SHUT_RDWR);
}

void TcpServer::run(const std::stop_token& stop) {
  name_thread(name_);
  const std::stop_callback wake(stop, [this] { ::shutdown(listener_.get(), SHUT_RDWR); });
  while (wait_until_readable(listener_.get()) && !stop.stop_requested()) {
    try {
      Connection next;
      next.socket = UniqueFd(::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&next.address),
                                       &next.address_size, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (next.socket) {
        admit(std::move(next));
      } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) {
        throw Error::system("could not take a connection");
      }
    } catch (const std::exception& error) {
      log::warn("{}: {}", name_, error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

// The stranger who has got least far, and has waited longest, makes way.
void TcpServer::make_room() {
  Visit* victim = nullptr;
  size_t strangers = 0;
  for (Visit& each : visits_) {
    if (each.socket < 0 || each.stage >= Stage::kKnown) continue;
    ++strangers;
    if (victim == nullptr || each.stage < victim->stage) victim = &each;
  }
  if (strangers >= most_strangers_ && victim != nullptr)
    ::shutdown(std::exchange(victim->socket, -1), SHUT_RDWR);
}

void TcpServer::admit(Connection connection) {
  const int on = 1;
  ::setsockopt(connection.socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::setsockopt(connection.socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  const std::lock_guard lock(mutex_);
  make_room();
  const auto place = visits_.insert(visits_.end(), {connection.socket.get()});
  connection.tls = tls_;
  connection.on_stage = [this, place](Stage stage) {
    const std::lock_guard changing(mutex_);
    place->stage = stage;
    if (stage == Stage::kReleased) place->socket = -1;
  };
  try {
    std::thread([this, place, own = std::move(connection)]() mutable {
      handler_(std::move(own));
      const std::lock_guard ending(mutex_);
      visits_.erase(place);
      ended_.notify_all();
    }).detach();
  } catch (const std::system_error&) {
    visits_.erase(place);
    throw;
  }
}

}  // namespace varve::io
