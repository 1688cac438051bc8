// Makes a data directory ready for Postgres. The extension does the rest at each start.
#pragma once

#include "sidecar/cli/client.h"
#include "sidecar/cli/compute_directory.h"

namespace varve::cli {

// Claims the branch for a blank directory, and lays the newest skeleton in it. Says whether that
// was an ancestor's.
bool lay_skeleton(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
                  bool take_over);

// Writes what the server needs to find its branch, so that pg_ctl can start it too.
void write_settings(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
                    int port);

}  // namespace varve::cli
