// varve diff.
#pragma once

#include "sidecar/compare/row_diff.h"

namespace varve::compare {

struct DiffOptions {
  std::string database;  // Empty for all.
  std::string table;     // Empty for all.
  bool schema_only = false;
  // How many rows of each table are listed. By default, all those of `table`, and no others.
  std::optional<uint64_t> most_rows;

  bool lists_rows() const { return most_rows.value_or(table.size()) > 0; }
};

struct SchemaChange {
  std::string database;
  RowChange change;  // Added, removed or changed.
  std::string kind;
  std::string title;
  std::vector<std::string> details;
};

struct DiffVisitor {
  std::function<void(const SchemaChange&)> on_schema;
  // It is called for a table's rows, and then on_table() is.
  std::function<void(const std::string& database, const Table&, const RowShape&, RowChange,
                     std::string_view from, std::string_view to)>
      on_row;
  std::function<void(const std::string& database, const Table&, const RowCounts&)> on_table;
};

// These say whether the two differ.
bool diff(const Client& client, const Moment& from, const Moment& to, const DiffOptions& options,
          const DiffVisitor& visitor);
bool write_diff_script(const Client& client, const Moment& from, const Moment& to,
                       const DiffOptions& options, std::ostream& out);

}  // namespace varve::compare
