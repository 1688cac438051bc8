// Reads names out of pg_class, pg_namespace and pg_database as they were at an LSN, so that a table
// has its name even after it is dropped. It needs only their leading, fixed-size columns.
#pragma once

#include <map>

#include "sidecar/tenant/branch.h"

namespace varve::tenant {

// One version of a row, live or not. Pages rebuilt from WAL have no hint bits to tell.
struct NamedRow {
  uint32_t xmin = 0;
  uint32_t xmax = 0;  // 0 unless some transaction updated or deleted it.
  uint32_t oid = 0;
  std::string name;
  // For pg_class only.
  uint32_t schema = 0;
  uint32_t file_number = 0;
  char kind = 0;
};

struct DatabaseTables {
  uint32_t class_file = 0;
  uint32_t schema_file = 0;
  std::vector<NamedRow> classes;  // Of users' relations.
  std::vector<NamedRow> schemas;
};

DatabaseTables read_database_tables(const Branch& branch, uint32_t database, Lsn lsn);
std::vector<NamedRow> read_databases(const Branch& branch, Lsn lsn);

}  // namespace varve::tenant
