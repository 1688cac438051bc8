// Reads names out of the system catalogs as they were at an LSN, so that a table has its name even
// after it is dropped. It needs only their leading, fixed-size columns.
#pragma once

#include <map>

#include "sidecar/history/changed_blocks.h"

namespace varve::history {

// One version of a row, live or not. Pages rebuilt from WAL have no hint bits to tell.
struct RowVersion {
  uint32_t xmin = 0;
  uint32_t xmax = 0;  // 0 unless some transaction updated or deleted it.
};

struct NamedRow : RowVersion {
  uint32_t oid = 0;
  std::string name;
  // For pg_class only.
  uint32_t schema = 0;
  uint32_t file_number = 0;
  char kind = 0;
  bool is_logged = false;
  bool is_temporary = false;
  uint64_t settings = 0;  // A hash of its owner, row security, grants and options.

  bool is_table() const { return kind == 'r' || kind == 'p' || kind == 'm'; }
};

// Of pg_inherits.
struct ParentRow : RowVersion {
  uint32_t parent = 0;
};

// Of pg_attribute.
struct ColumnRow : RowVersion {
  uint32_t table = 0;
  int16_t number = 0;
  std::string name;
  uint64_t type = 0;  // Its oid and its modifier.

  bool is_dropped() const { return name.starts_with("........pg.dropped."); }
};

struct DatabaseTables {
  uint32_t class_file = 0;
  uint32_t schema_file = 0;
  uint32_t parent_file = 0;
  uint32_t column_file = 0;
  std::map<uint32_t, std::string> catalogs;  // Their names, by their files.
  std::vector<NamedRow> classes;             // Of users' relations.
  std::vector<NamedRow> schemas;
  std::multimap<uint32_t, ParentRow> parents;  // By the child's oid.

  bool is_read_from(uint32_t file) const {
    return file == class_file || file == schema_file || file == parent_file;
  }
};

// Passes the columns of each version of a row in those blocks.
using RowVisitor = absl::FunctionRef<void(RowVersion, std::string_view data)>;
void read_rows(const branch::Branch& branch, const RelationId& file, const BlockSet& blocks,
               Lsn lsn, RowVisitor visit);
// For a row that begins with an oid and a name. The name is empty if it does not.
NamedRow named_row(RowVersion version, std::string_view data, uint32_t pg_major);
ColumnRow column_row(RowVersion version, std::string_view data, uint32_t pg_major);
DatabaseTables read_database_tables(const branch::Branch& branch, uint32_t database, Lsn lsn);
std::vector<NamedRow> read_databases(const branch::Branch& branch, Lsn lsn);

}  // namespace varve::history
