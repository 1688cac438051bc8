// Makes a data directory ready for Postgres. The extension does the rest at each start.
#pragma once

#include "sidecar/client/client.h"
#include "sidecar/compute/directory.h"

namespace varve::compute {

struct LaidSkeleton {
  bool inherited = false;  // An ancestor's.
  bool foreign = false;    // Of an attached or followed server.
};

enum class Purpose { kPrimary, kTakeOver, kReplica };

// Whoever writes a branch decides what its server runs, such as archive_command.
void require_trusted_writers(const Client& client, const BranchRef& ref);

// Lays the newest skeleton in a blank directory, and for a primary claims the branch.
LaidSkeleton lay_skeleton(const Client& client, const BranchRef& ref,
                          const ComputeDirectory& directory, Purpose purpose);
// The same, with every file as it was uploaded. Says whether the skeleton is an ancestor's.
bool lay_files(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
               Purpose purpose);

// In source_settings.cc, for the skeleton of an attached or followed server. Writes a configuration
// with those of that server's settings that work here. Says what it leaves out.
void adopt_source_settings(const Client& client, const fs::path& directory, const fs::path& bindir);
// The same from one plain directory to another, whose Postgres may have lost some settings.
void carry_settings(const Client& client, const fs::path& from, const fs::path& to,
                    const fs::path& bindir);

// In hba.cc. A compute's socket is not where the cluster's was, so those whom it trusted may be
// others now. This turns `trust` into `peer` or a password, in pg_hba.conf and what that includes
// from the directory.
void remove_trust(const fs::path& directory);

}  // namespace varve::compute
