// Takes PostgreSQL connections for every branch on one port. See docs/internals/router.md.
#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "sidecar/router/session.h"

namespace varve::router {

class Router {
 public:
  // `tls` is null without a certificate.
  Router(const control::Parts& parts, UniqueFd listener, io::TlsContext tls);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  // Waits for the sessions that it still has.
  ~Router();

  // For new connections.
  void set_tls(io::TlsContext tls);
  // Takes no more, and cuts off those that no server has taken over.
  void stop();

 private:
  struct Visit {
    int socket;  // -1 once it is no longer ours to shut.
    Session::Stage stage = Session::Stage::kSilent;
  };

  void run(const std::stop_token& stop);
  void admit(UniqueFd socket, const Client& client);
  void make_room();

  const control::Parts& parts_;
  Credentials credentials_;
  StrangersBackends strangers_backends_;
  UniqueFd listener_;
  size_t most_strangers_;

  std::mutex mutex_;
  std::condition_variable ended_;
  io::TlsContext tls_;
  std::list<Visit> visits_;  // Oldest first.
  std::jthread thread_;
};

}  // namespace varve::router
