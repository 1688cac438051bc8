// The ways in: the Unix socket, and perhaps TCP. The sidecar's own user is served by one gRPC
// server, and all others by a second, which asks for tokens and has threads of its own.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <thread>

#include "common/posix.h"
#include "sidecar/service/config.h"
#include "sidecar/service/service.h"

namespace varve::service {

class Doors {
 public:
  // The Unix socket is opened last.
  Doors(const Service::Parts& parts, const Config& config);
  Doors(const Doors&) = delete;
  Doors& operator=(const Doors&) = delete;
  // Ends all calls.
  ~Doors();

  // Takes no more connections, and makes long calls end soon.
  void stop();

 private:
  void open_tcp(const Config& config);
  void run(const std::stop_token& stop);
  void accept_local();
  void accept_remote();

  fs::path socket_path_;
  Service owner_service_;
  Service guest_service_;
  std::unique_ptr<grpc::Server> owner_server_;
  std::unique_ptr<grpc::Server> guest_server_;  // Null until it is needed.
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> tls_;
  UniqueFd unix_;
  UniqueFd tcp_;
  std::jthread thread_;
};

}  // namespace varve::service
