#pragma once

#include "sidecar/client/temporary_branch.h"
#include "sidecar/compute/servers.h"
#include "sidecar/compute/start.h"

namespace varve::compute {

inline std::vector<std::string> past_settings() {
  return {"default_transaction_read_only=on", "autovacuum=off", "fsync=off", "shared_buffers=32MB",
          "listen_addresses="};
}

// A read-only server on a temporary branch.
//
// A standby paused at the point would not do: it never opens if a transaction there has too many
// subtransactions.
class PastServer {
 public:
  PastServer(const Client& client, const BranchRef& ref, const Point& point)
      : branch_(client, ref, point) {
    start_server(client, branch_.ref(), {.settings = past_settings()});
    server_ = require_server(branch_.ref());
  }

  const RunningServer& server() const { return server_; }
  const BranchRef& ref() const { return branch_.ref(); }
  Lsn lsn() const { return branch_.fork(); }

 private:
  TemporaryBranch branch_;
  RunningServer server_;
};

}  // namespace varve::compute
