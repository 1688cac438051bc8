// Which blocks of which tables were written between two moments, worked out from the WAL.
#pragma once

#include <absl/container/btree_map.h>

#include <map>

#include "sidecar/branch/points.h"

namespace varve::history {

// Block numbers, kept as runs.
class BlockSet {
 public:
  void add(uint32_t first, uint32_t last);
  void add(const BlockSet& other);
  // The last block of each run, by its first.
  const absl::btree_map<uint32_t, uint32_t>& runs() const { return runs_; }

 private:
  absl::btree_map<uint32_t, uint32_t> runs_;
};

using BlocksByFile = std::map<RelationId, BlockSet>;

// Adds those in which the transactions that committed after `since`, and by `until`, changed rows.
// Returns false if some of that WAL is gone.
bool add_changed_blocks(const branch::History& history, Lsn since, Lsn until,
                        BlocksByFile& changed);

// Far enough back to see the whole of each of those transactions.
Lsn start_of_commits(const branch::History& history, Lsn since, Lsn until);

}  // namespace varve::history
