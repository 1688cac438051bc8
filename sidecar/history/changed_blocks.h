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

// How many more blocks may have their removed rows listed, in one reading of the WAL.
struct BitmapAllowance {
  size_t blocks = 128 << 10;  // A gigabyte of tables, for 6 MB of memory.
};

// What has been done to the rows of one file.
class FileChanges {
 public:
  using RowBitmap = std::array<uint8_t, wal::kRowBitmapBytes>;

  void add(const wal::DecodedRecord& record, const wal::RowChange& change,
           BitmapAllowance& allowance);
  void add(const FileChanges& other);

  const BlockSet& blocks() const { return blocks_; }
  // By block. Empty unless rows were only removed, within the allowance.
  const absl::btree_map<uint32_t, RowBitmap>& removed_rows() const { return removed_rows_; }

 private:
  void stop_listing_rows();

  BlockSet blocks_;
  bool lists_rows_ = true;
  absl::btree_map<uint32_t, RowBitmap> removed_rows_;
};

using ChangesByFile = std::map<RelationId, FileChanges>;

// Adds those in which the transactions that committed after `since`, and by `until`, changed rows.
// Returns false if some of that WAL is gone.
bool add_changed_blocks(const branch::History& history, Lsn since, Lsn until,
                        ChangesByFile& changed);

// Far enough back to see the whole of each of those transactions.
Lsn start_of_commits(const branch::History& history, Lsn since, Lsn until);

}  // namespace varve::history
