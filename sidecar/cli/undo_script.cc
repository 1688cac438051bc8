#include "sidecar/cli/undo_script.h"

#include <absl/strings/str_join.h>
#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace varve::cli {
namespace {

// Values are printed under these, and read back under them.
constexpr std::array kSettings{"DateStyle = ISO",    "IntervalStyle = postgres",
                               "TimeZone = UTC",     "extra_float_digits = 3",
                               "bytea_output = hex", "lc_monetary = 'C'",
                               "xmloption = content"};

// The key is the primary key, or else a unique index on plain columns that cannot be null.
constexpr const char* kColumnsQuery = R"(
  WITH key AS (
    SELECT (indkey::int2[])[0:indnkeyatts - 1] AS columns FROM pg_index
    WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1
        AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) AND (NOT attnotnull OR attgenerated <> ''))
    ORDER BY indisprimary DESC, indexrelid LIMIT 1)
  SELECT attname, format_type(atttypid, atttypmod), EXISTS (SELECT FROM key WHERE attnum = ANY (columns))
  FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
  ORDER BY attnum)";

}  // namespace

void UndoScript::prepare_session(const Connection& connection) {
  for (const char* setting : kSettings) connection.query(fmt::format("SET {}", setting));
  connection.query(
      "SET search_path = pg_catalog; SET row_security = off; "
      "SELECT set_config('client_encoding', current_setting('server_encoding'), false)");
}

UndoScript::UndoScript(const Connection& connection, const std::string& table_oid)
    : connection_(connection) {
  prepare_session(connection);
  const Row table = connection
                        .query(
                            "SELECT nspname, relname, relkind FROM pg_class c"
                            " JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1",
                            {table_oid})
                        .at(0);
  table_ = connection.quote_name(table[0].value()) + '.' + connection.quote_name(table[1].value());
  only_ = table[2] == "p" ? "" : "ONLY ";
  has_triggers_ = connection.value(
                      "SELECT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = $1) OR EXISTS ("
                      "SELECT FROM pg_trigger WHERE NOT tgisinternal AND (tgrelid = $1 OR "
                      "pg_partition_root(tgrelid) = $1))",
                      {table_oid}) == "t";
  for (const Row& row : connection.query(kColumnsQuery, {table_oid})) {
    columns_.push_back({connection.quote_name(row[0].value()), row[1].value(), row[2] == "t"});
  }
}

std::string UndoScript::column_list() const {
  return absl::StrJoin(columns_, ", ",
                       [](std::string* out, const Column& column) { *out += column.name; });
}

bool UndoScript::has_key() const { return std::ranges::any_of(columns_, &Column::is_key); }

std::vector<std::string> UndoScript::warnings() const {
  std::vector<std::string> all;
  if (!has_key()) {
    all.push_back(table_ +
                  " has no key to go by. Updated rows are found by their contents, and running "
                  "this twice inserts deleted rows twice.");
  }
  if (has_triggers_) {
    all.push_back(table_ +
                  " has triggers or rules, which this will fire. To skip them, add after BEGIN: "
                  "SET LOCAL session_replication_role = replica;");
  }
  return all;
}

std::string UndoScript::preamble() const {
  std::string text =
      fmt::format("BEGIN;\nSET LOCAL client_encoding = {};\n",
                  connection_.quote_value(connection_.value("SHOW client_encoding")));
  for (const char* setting : kSettings) text += fmt::format("SET LOCAL {};\n", setting);
  return text + "SET CONSTRAINTS ALL DEFERRED;\n";
}

std::string UndoScript::typed(size_t column, const Row& row) const {
  return fmt::format("{}::{}", connection_.quote_value(row[column]), columns_[column].type);
}

// As text, since not every type has equality.
std::string UndoScript::holds(size_t column, const Row& row) const {
  return fmt::format("{}::text IS NOT DISTINCT FROM {}::text", columns_[column].name,
                     typed(column, row));
}

std::string UndoScript::find_row(const Row& row) const {
  std::vector<std::string> conditions;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (!has_key()) conditions.push_back(holds(i, row));
    if (columns_[i].is_key)
      conditions.push_back(fmt::format("{} = {}", columns_[i].name, typed(i, row)));
  }
  const std::string all = absl::StrJoin(conditions, " AND ");
  return has_key()
             ? all
             : fmt::format("(tableoid, ctid) = (SELECT tableoid, ctid FROM {}{} WHERE {} LIMIT 1)",
                           only_, table_, all);
}

// A column that has been written since keeps its later value.
std::string UndoScript::revert_update(const Row& before, const Row& after) const {
  std::vector<std::string> assignments;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (before[i] == after[i]) continue;
    assignments.push_back(fmt::format("{0} = CASE WHEN {1} THEN {2} ELSE {0} END", columns_[i].name,
                                      holds(i, after), typed(i, before)));
  }
  if (assignments.empty()) return "";
  return fmt::format("UPDATE {}{} SET\n  {}\n  WHERE {};\n", only_, table_,
                     absl::StrJoin(assignments, ",\n  "), find_row(after));
}

UndoScript::Row UndoScript::key_of(const Row& row) const {
  Row key;
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (columns_[i].is_key) key.push_back(row[i]);
  }
  return key;
}

std::string UndoScript::revert_replacements(std::span<const Row> rows,
                                            const Connection& after) const {
  if (rows.empty() || !has_key()) return "";
  std::map<Row, const Row*> by_key;
  std::vector<std::string> conditions;
  for (const Row& row : rows) {
    by_key[key_of(row)] = &row;
    conditions.push_back(find_row(row));
  }
  std::string statements;
  for (const Row& replacement :
       after.query(fmt::format("SELECT {} FROM {}{} WHERE {}", column_list(), only_, table_,
                               absl::StrJoin(conditions, " OR ")))) {
    if (const auto lost = by_key.find(key_of(replacement)); lost != by_key.end())
      statements += revert_update(*lost->second, replacement);
  }
  return statements;
}

// A row whose key has been used again gives way to the later one.
std::string UndoScript::reinsert(std::span<const Row> rows) const {
  if (rows.empty()) return "";
  std::vector<std::string> lines;
  for (const Row& row : rows) {
    std::vector<std::string> values;
    for (size_t i = 0; i < columns_.size(); ++i) values.push_back(typed(i, row));
    lines.push_back(fmt::format("  ({})", absl::StrJoin(values, ", ")));
  }
  std::vector<std::string> same_key;
  for (const Column& column : columns_) {
    if (column.is_key) same_key.push_back(fmt::format("later.{0} = lost.{0}", column.name));
  }
  const std::string unless_taken =
      fmt::format("\nWHERE NOT EXISTS (SELECT FROM {}{} AS later WHERE {})", only_, table_,
                  absl::StrJoin(same_key, " AND "));
  return fmt::format(
      "INSERT INTO {0} ({1}) OVERRIDING SYSTEM VALUE\nSELECT * FROM (VALUES\n{2}\n) AS lost "
      "({1}){3};\n",
      table_, column_list(), absl::StrJoin(lines, ",\n"), has_key() ? unless_taken : "");
}

}  // namespace varve::cli
