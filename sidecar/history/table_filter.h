#pragma once

#include "common/text.h"
#include "sidecar/history/commits.h"

namespace varve::history {

// Picks the commits that changed one table, its partitions or its children.
class TableFilter {
 public:
  // As the log prints it or as SQL spells it, with or without its schema. Empty passes all.
  explicit TableFilter(std::string table) : typed_(std::move(table)) {}

  bool passes(const Commit& commit) const;
  bool passes(const TableChange& change) const;
  // Throws unless some database has such a table, with a history, at `since` or at the head.
  void require_table(const branch::History& history, Lsn since) const;

 private:
  bool matches(const TableName& table) const {
    return names_table(typed_, table.schema, table.name);
  }

  std::string typed_;
};

}  // namespace varve::history
