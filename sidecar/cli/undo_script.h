// Writes the SQL that "varve undo" prints.
#pragma once

#include <span>

#include "sidecar/cli/connection.h"

namespace varve::cli {

struct Column {
  std::string name;  // Quoted.
  std::string type;
  bool is_key = false;
};

// A row has one value for each column, in order.
class UndoScript {
 public:
  using Row = Connection::Row;

  // Reads the table's shape, and sets the session up to print values that read back exactly.
  UndoScript(const Connection& connection, const std::string& table_oid);

  static void prepare_session(const Connection& connection);

  // For a select list.
  std::string column_list() const;
  std::vector<std::string> warnings() const;
  const std::string& table() const { return table_; }

  std::string preamble() const;
  // Empty if the row did not change.
  std::string revert_update(const Row& before, const Row& after) const;
  // For deleted rows whose keys the same transaction gave to others, as `after` has them.
  std::string revert_replacements(std::span<const Row> rows, const Connection& after) const;
  std::string reinsert(std::span<const Row> rows) const;

 private:
  bool has_key() const;
  Row key_of(const Row& row) const;
  std::string typed(size_t column, const Row& row) const;
  std::string holds(size_t column, const Row& row) const;
  std::string find_row(const Row& row) const;

  const Connection& connection_;
  std::string table_;  // Qualified and quoted.
  std::string only_;   // "ONLY ", unless the table is partitioned.
  std::vector<Column> columns_;
  bool has_triggers_ = false;
};

}  // namespace varve::cli
