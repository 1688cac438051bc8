#include "sidecar/compare/snapshot.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include "common/text.h"
#include "sidecar/compare/column_order.h"
#include "sidecar/io/process.h"

namespace varve::compare {
namespace {

using Row = compute::Connection::Row;

constexpr const char* kTablesQuery = R"(
  SELECT c.oid, nspname, relname, format('%I.%I', nspname, relname), relkind, relfilenode,
    relpersistence = 'p', relispopulated, relnatts,
    concat_ws(' ', relpersistence, relreplident, relforcerowsecurity, reloptions, reloftype <> 0,
      pg_get_partkeydef(c.oid), pg_get_expr(relpartbound, c.oid),
      (SELECT reloptions FROM pg_class toast WHERE toast.oid = c.reltoastrelid))
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'm', 'S') AND relpersistence <> 't'
    AND nspname <> 'information_schema')";

// A table's key is its primary key, or else a unique index on plain columns that cannot be null.
constexpr const char* kColumnsQuery = R"(
  WITH key AS MATERIALIZED (
    SELECT DISTINCT ON (indrelid) indrelid, (indkey::int2[])[0:indnkeyatts - 1] AS numbers,
      (indclass::oid[])[0:indnkeyatts - 1] AS classes
    FROM pg_index
    WHERE indrelid >= 16384 AND indisunique AND NOT indisexclusion AND indisvalid
      AND indpred IS NULL AND indexprs IS NULL
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indrelid
        AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
        AND (NOT attnotnull OR attgenerated <> ''))
    ORDER BY indrelid, indisprimary DESC, indexrelid)
  SELECT attrelid, attnum, attname, quote_ident(attname), format_type(atttypid, atttypmod),
    ' COLLATE ' || nullif(attcollation, typcollation)::regcollation,
    CASE WHEN atttypid >= 16384 THEN (
      WITH RECURSIVE inside (oid) AS (
        SELECT atttypid UNION
        SELECT unnest(ARRAY[typelem, typbasetype] ||
                      ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid))
        FROM inside JOIN pg_type USING (oid))
      SELECT string_agg(md5(part), ' ') FROM inside JOIN pg_type USING (oid), LATERAL (
        SELECT enumlabel::text FROM pg_enum WHERE enumtypid = inside.oid UNION ALL
        SELECT string_agg(format_type(atttypid, atttypmod), ',' ORDER BY attnum)
        FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) p (part)) END,
    pg_get_expr(adbin, adrelid), CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END,
    attnotnull, attgenerated <> '',
    concat(attgenerated, CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END,
      nullif(attstorage, typstorage), attcompression, nullif(attstattarget, -1),
      -- Postgres keeps notes of its own there, such as pg_attver.
      (SELECT array_agg(option) FROM unnest(attoptions) option WHERE NOT option ^@ 'pg_'),
      nullif(typnotnull, false), nullif(attislocal, true)),
    (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
     FROM pg_opclass class JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
       AND amoplefttype = opcintype AND amoprighttype = opcintype
     JOIN pg_operator operator ON operator.oid = amopopr
     WHERE class.oid = classes[array_position(numbers, attnum)])
  FROM pg_attribute JOIN pg_type type ON type.oid = atttypid
    JOIN pg_class class ON class.oid = attrelid AND relkind IN ('r', 'p', 'm')
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    LEFT JOIN key ON indrelid = attrelid
  WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum)";

// Since 18, NOT NULL is one too. Those that are not valid are objects of their own in a dump.
constexpr const char* kChecksQuery = R"(
  SELECT conrelid, quote_ident(conname), pg_get_constraintdef(oid) FROM pg_constraint
  WHERE contype IN ('c', 'n') AND conrelid >= 16384 AND convalidated)";

uint32_t oid_in(const Row& row, size_t column) { return std::stoul(row.at(column).value()); }

}  // namespace

std::string Table::key() const {
  return key_of(kind == 'm'   ? "MATERIALIZED VIEW"
                : kind == 'S' ? "SEQUENCE"
                              : "TABLE",
                schema, name);
}

Snapshot::Snapshot(compute::RunningServer server, std::string database, fs::path bindir,
                   Encoding encoding)
    : server_(std::move(server)),
      database_(std::move(database)),
      bindir_(std::move(bindir)),
      session_(server_, database_) {
  session_.make_exact();
  encoding_ = session_.value("SHOW client_encoding");
  if (encoding == Encoding::kUtf8 && encoding_ != "SQL_ASCII" && encoding_ != "MULE_INTERNAL")
    session_.query("SET client_encoding = " + (encoding_ = "UTF8"));
  // Or it might scan a table for each run of blocks.
  session_.query("SET max_parallel_workers_per_gather = 0; SET enable_tidscan = on");
  database_oid_ =
      std::stoul(session_.value("SELECT oid FROM pg_database WHERE datname = current_database()"));
  for (const Row& row : session_.query("SELECT pg_relation_filenode(oid), relname FROM pg_class "
                                       "WHERE relnamespace = 11 AND relkind = 'r'"))
    catalogs_[oid_in(row, 0)] = row[1].value();
  read_tables();
  read_columns();
}

void Snapshot::read_tables() {
  for (const Row& row : session_.query(kTablesQuery)) {
    const Table table{oid_in(row, 0), row[1].value(),    row[2].value(),
                      row[3].value(), row[4].value()[0], oid_in(row, 5),
                      row[6] == "t",  row[7] == "t",     std::stoi(row[8].value()),
                      row[9].value()};
    tables_[table.oid] = table;
    oids_[table.key()] = table.oid;
  }
  for (const Row& row :
       session_.query("SELECT inhrelid, inhparent FROM pg_inherits ORDER BY inhseqno")) {
    if (table(oid_in(row, 1)) != nullptr) tables_[oid_in(row, 1)].has_children = true;
    if (table(oid_in(row, 0)) != nullptr) tables_[oid_in(row, 0)].parents.push_back(oid_in(row, 1));
  }
  for (const Row& row : session_.query("SELECT conrelid FROM pg_constraint WHERE contype = 'f'")) {
    if (table(oid_in(row, 0)) != nullptr) tables_[oid_in(row, 0)].has_foreign_keys = true;
  }
  for (const Row& row : session_.query(kChecksQuery)) {
    if (table(oid_in(row, 0)) != nullptr)
      tables_[oid_in(row, 0)].checks[row[1].value()] = row[2].value();
  }
}

void Snapshot::read_columns() {
  for (const Row& row : session_.query(kColumnsQuery)) {
    if (table(oid_in(row, 0)) == nullptr) continue;
    tables_[oid_in(row, 0)].columns.push_back(
        {std::stoi(row[1].value()), row[2].value(), row[3].value(), row[4].value(),
         row[5].value_or(""), absl::StrSplit(row[6].value_or(""), ' ', absl::SkipEmpty()),
         row[7].value_or(""), row[8], row[9] == "t", row[10] == "t", row[11].value(),
         row[12].value_or("")});
  }
}

const Table* Snapshot::table(uint32_t oid) const {
  const auto found = tables_.find(oid);
  return found == tables_.end() ? nullptr : &found->second;
}

const Table* Snapshot::table(const std::string& key) const {
  const auto found = oids_.find(key);
  return found == oids_.end() ? nullptr : table(found->second);
}

std::set<uint32_t> Snapshot::tables_named(const std::string& typed) const {
  const std::string name = session_.value("SELECT convert_from(decode($1, 'hex'), 'UTF8')",
                                          {absl::BytesToHexString(typed)});
  std::set<uint32_t> found;
  for (const auto& [oid, each] : tables_) {
    if (each.kind != 'S' && names_table(name, each.schema, each.name)) found.insert(oid);
  }
  return found;
}

std::set<uint32_t> Snapshot::family_of(std::set<uint32_t> oids) const {
  for (size_t known = 0; std::exchange(known, oids.size()) != oids.size();) {
    for (const auto& [oid, each] : tables_) {
      if (std::ranges::any_of(each.parents, [&](uint32_t parent) { return oids.contains(parent); }))
        oids.insert(oid);
    }
  }
  return oids;
}

const Schema& Snapshot::schema() const {
  if (schema_) return *schema_;
  const ScratchDirectory scratch;
  io::run_checked({bindir_ / "pg_dump", "--schema-only", "--format=custom", "--no-subscriptions",
                   "--no-sync", "--encoding=" + encoding_, "--file", scratch.path() / "archive",
                   compute::own_session_url(server_, database_)});
  schema_.emplace(Schema::of_archive(
      read_file(scratch.path() / "archive").value_or(""),
      !session_.query("SELECT FROM pg_namespace WHERE nspname = 'public'").empty()));
  keep_order_of_inherited_columns(*schema_, *this);
  return *schema_;
}

}  // namespace varve::compare
