// What each transaction did, worked out from the WAL.
#pragma once

#include <set>

#include "sidecar/history/changed_blocks.h"

namespace varve::history {

struct TableName {
  std::string schema;
  std::string name;

  auto operator<=>(const TableName&) const = default;
};

struct TableChange : TableName {
  std::vector<TableName> ancestors;  // Of which it is a partition or a child.
  std::vector<std::string> dropped_columns;
  uint64_t inserted = 0;
  uint64_t updated = 0;
  uint64_t deleted = 0;
  bool truncated = false;
  bool dropped = false;
  bool rewritten = false;
  bool has_moves = false;  // Of rows, between any partitions of its table.
  bool may_have_new_keys = false;
};

struct Commit {
  Time time;
  Lsn lsn;
  uint32_t xid = 0;
  std::string database;
  std::vector<TableChange> tables;
  bool partial = false;
  std::vector<std::string> ddl;
  std::vector<TableName> altered;  // The tables that it altered, renamed or dropped.
  // Before its first change to a row, or after the previous commit if that is later.
  Lsn preceding;
  ChangesByFile changes;
};

// Passes the commits after `since` and by `until`, oldest first, until `visitor` returns false.
void list_commits(const branch::History& history, Lsn since, Lsn until,
                  const std::function<bool(const Commit&)>& visitor);

// The same, but reads little more WAL than it takes to pass the first few.
void list_first_commits(const branch::History& history, Lsn since, Lsn until,
                        const std::function<bool(const Commit&)>& visitor);
// The last `count` that are wanted, newest first, without their `changes`.
std::vector<Commit> find_last_commits(const branch::History& history, Lsn since, Lsn until,
                                      size_t count,
                                      const std::function<bool(const Commit&)>& is_wanted);

struct RowPlace {
  uint32_t relation = 0;
  wal::RowId row;
};

// Passes each update and delete that a committed transaction made in these files, in order.
void list_row_changes(
    const branch::History& history, uint32_t xid, const std::set<uint32_t>& relations,
    const std::function<void(RowPlace before, std::optional<RowPlace> after)>& visitor);

}  // namespace varve::history
