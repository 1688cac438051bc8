// Starts a branch's server on this host.
#pragma once

#include "sidecar/client/client.h"

namespace varve::compute {

struct StartOptions {
  std::string pgdata;
  int port = 0;
  std::vector<std::string> settings;
  bool take_over = false;
  bool replica = false;
  bool only_if_stopped = false;
  std::string database = "postgres";  // For the URL.
  std::string listen;
  std::string role;
  std::string stored_password;  // As pg_authid has it. If empty, the role gets a fresh one.
};

// Returns the URL.
std::string start_server(const Client& client, const BranchRef& ref, const StartOptions& options);

}  // namespace varve::compute
