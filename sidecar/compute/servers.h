// Finds, stops and removes the servers on this host.
#pragma once

#include "sidecar/client/client.h"
#include "sidecar/compute/directory.h"

namespace varve::compute {

RunningServer require_server(const BranchRef& ref, bool replica = false);
// Those with a primary on this host.
std::vector<BranchRef> running_branches(const Client& client, const std::string& tenant);
// Checkpoints the branch's server, and says whether its skeleton came in time. Unless `patience` is
// zero, a checkpoint that takes longer is an error.
bool refresh_skeleton(const Client& client, const BranchRef& ref,
                      std::chrono::seconds patience = {});

enum class Use {
  kNone,
  kBackground,  // Autovacuum, a subscription or a prepared transaction.
  kClients      // Or it does not answer.
};
Use find_use(const RunningServer& server);
// The same, with a moment for sessions that are just ending.
Use await_no_clients(const RunningServer& server);
// Their locks would last for ever on a copy.
void roll_back_prepared(const RunningServer& server);

enum class Stop { kStopped, kNotRunning, kNoDirectory };
// `pgdata` may be empty. It makes no call to the sidecar.
Stop stop_branch(const BranchRef& ref, const std::string& pgdata, bool replica, bool immediate);
// Stops the branch's servers, and removes their directories.
void remove_computes(const BranchRef& ref);
// The same, with all else that this host has for a branch that has been deleted.
void forget_branch(const BranchRef& ref);

}  // namespace varve::compute
