#include "sidecar/router/router.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::router {
namespace {

using Stage = Session::Stage;

constexpr size_t kMostStrangers = 1000;

// They must leave the store its files.
size_t room_for_strangers() {
  rlimit files{RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(kMostStrangers, files.rlim_cur / 8);
}

}  // namespace

Router::Router(const control::Parts& parts, UniqueFd listener, io::TlsContext tls)
    : parts_(parts),
      credentials_(parts.key),
      listener_(std::move(listener)),
      most_strangers_(room_for_strangers()),
      tls_(std::move(tls)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

Router::~Router() {
  stop();
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return visits_.empty(); });
}

void Router::set_tls(io::TlsContext tls) {
  const std::lock_guard lock(mutex_);
  tls_ = std::move(tls);
}

void Router::stop() {
  thread_ = {};
  const std::lock_guard lock(mutex_);
  for (const Visit& each : visits_) ::shutdown(each.socket, SHUT_RDWR);
}

void Router::run(const std::stop_token& stop) {
  io::name_thread("varve router");
  const std::stop_callback wake(stop, [this] { ::shutdown(listener_.get(), SHUT_RDWR); });
  while (wait_until_readable(listener_.get()) && !stop.stop_requested()) {
    try {
      Client client;
      UniqueFd socket(::accept4(listener_.get(), reinterpret_cast<sockaddr*>(&client.address),
                                &client.address_size, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (socket) {
        admit(std::move(socket), client);
      } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) {
        throw Error::system("could not take a connection");
      }
    } catch (const std::exception& error) {
      log::warn("the router: {}", error.what());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

// The stranger who has got least far, and has waited longest, makes way.
void Router::make_room() {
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

void Router::admit(UniqueFd socket, const Client& client) {
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  std::unique_lock lock(mutex_);
  make_room();
  const auto place = visits_.insert(visits_.end(), {socket.get()});
  Session::Context context{parts_, credentials_, strangers_backends_, tls_,
                           [this, place](Stage stage) {
                             const std::lock_guard changing(mutex_);
                             place->stage = stage;
                             if (stage == Stage::kHandedOver) place->socket = -1;
                           }};
  lock.unlock();
  const std::shared_ptr<void> visit(nullptr, [this, place](void*) {
    const std::lock_guard ending(mutex_);
    visits_.erase(place);
    ended_.notify_all();
  });
  // The session must end before its visit does, even if there is no thread for it.
  const std::shared_ptr<Session> session(new Session(std::move(context), std::move(socket), client),
                                         [visit](Session* ended) { delete ended; });
  std::thread([session] { session->run(); }).detach();
}

}  // namespace varve::router
