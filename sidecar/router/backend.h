#pragma once

#include "sidecar/compute/directory.h"
#include "sidecar/router/wire.h"

namespace varve::router {

// What a server says in place of taking a client, such as that it has too many.
struct Refusal {
  Message error;
};

struct Client {
  sockaddr_storage address{};
  socklen_t address_size = sizeof address;

  std::string host() const;
};

// A server's process that waits for its client. See common/handoff.h.
class Backend {
 public:
  // Empty if the server is starting, stopping or gone. Throws a Refusal.
  static std::optional<Backend> open(const compute::RunningServer& server, const Client& client,
                                     const Opening& opening, bool is_read_only);

  pid_t server_pid() const { return server_pid_; }
  const std::string& stored_password() const { return stored_password_; }

  // Says whether the backend was still there.
  bool take(const UniqueFd& client);
  // Returns when its session has begun, or has failed to.
  void await_session();

 private:
  Backend(Wire wire, pid_t server_pid) : wire_(std::move(wire)), server_pid_(server_pid) {}

  Wire wire_;
  pid_t server_pid_;
  std::string stored_password_;
};

// Passes the packet on to the server whose backend it names, if that is a branch's.
void forward_cancel(const std::string& packet, pid_t backend);

}  // namespace varve::router
