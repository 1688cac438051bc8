// A new branch must not act as its parent towards the outside.
#pragma once

#include "sidecar/client/client.h"
#include "sidecar/compute/launch.h"

namespace varve::compute {

// `command` would start the server.
void run_in_single_user_mode(Words command, const std::string& statement);

// For a directory laid from an ancestor's skeleton: removes its replication slots, and turns off
// archiving, standby settings, other libraries' workers and writes through foreign servers.
void disown_files(const fs::path& directory);

// If the branch is a copy, gives a cluster made from it the settings that keep it from acting on
// the outside, which hold wherever varve's library is loaded.
void carry_containment(const Client& client, const BranchRef& ref, const fs::path& cluster);

// Disables the subscriptions, and detaches them from their publishers' slots, before any worker can
// run. `command` would start the server.
void disown_subscriptions(const Client& client, const BranchRef& ref, Words command);

// Makes the caller a superuser of a cluster that may never have heard of them.
void admit_caller(Words command);

}  // namespace varve::compute
