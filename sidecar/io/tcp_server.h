#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <thread>

#include "sidecar/io/network.h"

namespace varve::io {

// Serves each connection on a thread of its own, and bounds those that have not shown who they are.
class TcpServer {
 public:
  // kReleased must come before the socket is closed or handed on.
  enum class Stage { kSilent, kLoggingIn, kKnown, kReleased };

  struct Connection {
    UniqueFd socket;
    sockaddr_storage address{};
    socklen_t address_size = sizeof address;
    TlsContext tls;  // May be null.
    std::function<void(Stage)> on_stage;
  };
  // It must not throw.
  using Handler = std::function<void(Connection)>;

  // With no listener, it serves only those that it is given.
  TcpServer(const char* name, UniqueFd listener, TlsContext tls, size_t most_strangers,
            Handler handler);
  TcpServer(const TcpServer&) = delete;
  TcpServer& operator=(const TcpServer&) = delete;
  // Waits for the handlers.
  ~TcpServer();

  uint16_t port() const { return local_port(listener_); }
  void admit(Connection connection);
  // For new connections.
  void set_tls(TlsContext tls);
  // Takes no more, and cuts off those that have not been released.
  void stop();

 private:
  struct Visit {
    int socket;  // -1 once it is no longer ours to shut.
    Stage stage = Stage::kSilent;
  };

  void run(const std::stop_token& stop);
  void make_room();

  const char* name_;
  UniqueFd listener_;
  size_t most_strangers_;
  Handler handler_;

  std::mutex mutex_;
  std::condition_variable ended_;
  TlsContext tls_;
  std::list<Visit> visits_;  // Oldest first.
  std::jthread thread_;
};

}  // namespace varve::io
