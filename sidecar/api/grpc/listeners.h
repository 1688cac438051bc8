// The ways in: the Unix socket, and perhaps TCP. The sidecar's own user is served by one gRPC
// server, guests by a second, and the servers that it starts by a third. Those two ask for tokens,
// and have threads of their own. The members of a group share the guests' port.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <thread>

#include "common/posix.h"
#include "sidecar/api/grpc/service.h"

namespace varve::api {

class Listeners {
 public:
  struct Tcp {
    std::string address;  // Empty for none.
    fs::path certificate;
    fs::path key;
  };

  // The Unix socket is opened last.
  Listeners(control::Parts& parts, Loops& loops, const Tcp& tcp);
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;
  // Ends all calls.
  ~Listeners();

  // Takes no more connections, and makes long calls end soon.
  void stop();

 private:
  void open_tcp(const Tcp& tcp, group::Group* group);
  void run(const std::stop_token& stop);
  void accept_local();
  void accept_remote();
  void accept_server();

  std::stop_source stopping_;
  fs::path socket_path_;
  Channels channels_;
  Dialer dialer_;
  std::unique_ptr<grpc::Service> owner_service_;
  std::unique_ptr<grpc::Service> guest_service_;
  std::unique_ptr<grpc::Service> servers_service_;
  std::unique_ptr<grpc::Server> owner_server_;
  // These two are null until they are needed.
  std::unique_ptr<grpc::Server> guest_server_;
  std::unique_ptr<grpc::Server> servers_server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tls_;
  std::optional<group::MemberServer> members_;
  UniqueFd unix_;
  UniqueFd tcp_;
  UniqueFd for_servers_;
  std::jthread thread_;
};

}  // namespace varve::api
