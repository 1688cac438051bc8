// varve undo.
#pragma once

#include "sidecar/client/client.h"
#include "sidecar/compare/script.h"

namespace varve::compare {

struct UndoOptions {
  std::vector<uint64_t> xids;
  std::string table;  // Empty for all.
  OnConflict on_conflict = OnConflict::kStop;
};

// Writes a script that undoes the transactions, once it has run on a copy of the branch's head.
void write_undo_script(const Client& client, const BranchRef& ref, const UndoOptions& options,
                       std::ostream& out);

// Runs that script on the branch's server, or for a server that varve does not run, at `conninfo`.
void apply_undo(const Client& client, const BranchRef& ref, const UndoOptions& options,
                const std::optional<compute::RunningServer>& server, const std::string& conninfo);

}  // namespace varve::compare
