#pragma once

#include <set>

#include "sidecar/compare/schema.h"
#include "sidecar/compute/connection.h"

namespace varve::compare {

struct Column {
  int number = 0;
  std::string name;
  std::string sql_name;
  std::string type;
  std::string collation;  // A clause, or nothing.
  // Of an enum or a composite type: the labels or fields, on which its values' text depends.
  std::set<std::string> type_parts;
  std::string default_value;
  std::optional<std::string> missing_value;  // What rows that are older than it hold.
  bool is_required = false;
  bool is_generated = false;
  std::string traits;    // All else. Empty if it is ordinary.
  std::string equality;  // The key's operator for it. Empty if it is not in the key.
};

// Or a materialized view, or a sequence.
struct Table {
  uint32_t oid = 0;
  std::string schema;
  std::string name;
  std::string sql_name;
  char kind = 'r';  // As in pg_class.
  uint32_t file = 0;
  bool is_logged = true;
  bool is_populated = true;
  int column_count = 0;  // With those that were dropped.
  std::string traits;    // All of its definition that is not here.
  std::vector<uint32_t> parents;
  bool has_children = false;
  bool has_foreign_keys = false;
  std::vector<Column> columns;
  std::map<std::string, std::string> checks;  // By their quoted names.

  bool has_rows() const { return is_logged && (kind == 'r' || (kind == 'm' && is_populated)); }
  std::string key() const;
  std::string title() const { return schema + '.' + name; }
};

// One database on one server.
class Snapshot {
 public:
  // People read UTF-8, but a script must keep to the database's encoding to lose nothing.
  enum class Encoding { kOwn, kUtf8 };

  Snapshot(compute::RunningServer server, std::string database, fs::path bindir, Encoding encoding);

  const compute::Connection& session() const { return session_; }
  const std::string& database() const { return database_; }
  uint32_t database_oid() const { return database_oid_; }
  const std::string& encoding() const { return encoding_; }
  const std::map<uint32_t, Table>& tables() const { return tables_; }
  // Null if there is none.
  const Table* table(uint32_t oid) const;
  const Table* table(const std::string& key) const;
  // The oids of the tables that a user may mean by this, which is in UTF-8.
  std::set<uint32_t> tables_named(const std::string& typed) const;
  // With their partitions and children.
  std::set<uint32_t> family_of(std::set<uint32_t> oids) const;
  // The system catalogs' names, by their files.
  const std::map<uint32_t, std::string>& catalogs() const { return catalogs_; }
  // It runs pg_dump, the first time.
  const Schema& schema() const;

 private:
  void read_tables();
  void read_columns();

  compute::RunningServer server_;
  std::string database_;
  fs::path bindir_;
  compute::Connection session_;
  uint32_t database_oid_ = 0;
  std::string encoding_;
  std::map<uint32_t, Table> tables_;
  std::map<std::string, uint32_t> oids_;  // By key.
  std::map<uint32_t, std::string> catalogs_;
  mutable std::optional<Schema> schema_;
};

}  // namespace varve::compare
