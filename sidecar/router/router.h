// Takes PostgreSQL connections for every branch on one port. See docs/internals/router.md.
#pragma once

#include "sidecar/router/session.h"

namespace varve::router {

class Router {
 public:
  // `tls` is null without a certificate.
  Router(const control::Parts& parts, UniqueFd listener, io::TlsContext tls)
      : credentials_(parts.key),
        server_("varve router", std::move(listener), std::move(tls), kMostStrangers,
                [this, &parts](io::TcpServer::Connection taken) {
                  Session({parts, credentials_, strangers_backends_, taken.tls, taken.on_stage},
                          std::move(taken.socket), {taken.address, taken.address_size})
                      .run();
                }) {}

  void set_tls(io::TlsContext tls) { server_.set_tls(std::move(tls)); }
  // Takes no more, and cuts off those that no server has taken over.
  void stop() { server_.stop(); }

 private:
  static constexpr size_t kMostStrangers = 1000;

  Credentials credentials_;
  StrangersBackends strangers_backends_;
  io::TcpServer server_;
};

}  // namespace varve::router
