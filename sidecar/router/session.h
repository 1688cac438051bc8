#pragma once

#include "sidecar/control/caller.h"
#include "sidecar/io/tcp_server.h"
#include "sidecar/router/backend.h"
#include "sidecar/router/credentials.h"

namespace varve::router {

// Each takes one of its server's connections, for somebody who has shown no password yet.
struct StrangersBackends {
  std::atomic<int> opening = 0;
  std::atomic<int> awaiting_proof = 0;
};

// One client, from its first byte until a server has it. It reads from top to bottom as run() does.
class Session {
 public:
  using Stage = io::TcpServer::Stage;

  struct Context {
    const control::Parts& parts;
    Credentials& credentials;
    StrangersBackends& strangers_backends;
    io::TlsContext tls;  // Null without a certificate.
    std::function<void(Stage)> on_stage;
  };

  Session(Context context, UniqueFd socket, const Client& client);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  void run();

 private:
  // Returns false if it was a cancel request.
  bool read_opening();
  void find_route();
  group::Group::Route find_member(bool was_referred) const;
  // Returns false if the branch is served here.
  bool refer();
  std::string url_password(const BranchRecord& branch) const;
  void find_verifier();
  void find_roles_own_verifier();
  void authenticate();
  compute::Supervisor::Hold wake();
  void hand_over();
  bool give_socket(compute::Supervisor::Hold& server);
  void say(const Message& error) noexcept;

  Context context_;
  Wire wire_;
  Client client_;
  Opening opening_;
  Route route_;
  std::optional<std::string> referred_binding_;
  std::string role_;
  std::string branch_id_;
  Verifier verifier_;
  std::string url_password_;  // Empty if it is the role's own that counts.
  std::optional<Backend> backend_;
  std::shared_ptr<void> counted_backend_;
};

}  // namespace varve::router
