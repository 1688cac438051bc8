// Makes a data directory ready for Postgres. The extension does the rest at each start.
#pragma once

#include "sidecar/cli/client.h"
#include "sidecar/cli/compute_directory.h"

namespace varve::cli {

struct LaidSkeleton {
  bool inherited = false;  // An ancestor's.
  bool foreign = false;    // Of an attached or followed server.
};

enum class Purpose { kPrimary, kTakeOver, kReplica };

// Lays the newest skeleton in a blank directory, and for a primary claims the branch.
LaidSkeleton lay_skeleton(const Client& client, const BranchRef& ref,
                          const ComputeDirectory& directory, Purpose purpose);
// The same for a primary, with every file as it was uploaded.
void lay_unchanged_skeleton(const Client& client, const BranchRef& ref,
                            const ComputeDirectory& directory);

// The lines that tie a server to its branch.
std::string branch_settings(const Client& client, const BranchRef& ref);
// Undoes write_settings().
void remove_our_settings(const ComputeDirectory& directory);

// Writes what the server needs to find its branch, so that pg_ctl can start it too.
void write_settings(const Client& client, const BranchRef& ref, const ComputeDirectory& directory,
                    int port);

}  // namespace varve::cli
