// A table's columns follow its first parent's. So it is made as the child of one more table, which
// has all of them in the right order, and which is then dropped.
#include "sidecar/compare/column_order.h"

#include <absl/strings/str_join.h>

#include "sidecar/compare/script.h"
#include "sidecar/compare/statements.h"

namespace varve::compare {
namespace {

constexpr std::string_view kInherits = "\nINHERITS (";

// Parents must agree on a column's storage, and on how it is generated. 15 lets no child repeat a
// parent's generation, and later versions let none add one.
constexpr const char* kModelQuery = R"(
  SELECT quote_ident(own.attname),
    concat(format_type(own.atttypid, own.atttypmod),
      ' COLLATE ' || nullif(own.attcollation, 0)::regcollation,
      CASE WHEN own.attgenerated <> '' AND (parent.attrelid IS NOT NULL OR
                                            current_setting('server_version_num') >= '16')
        THEN format(' GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid),
                    CASE own.attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END),
    CASE parent.attstorage WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN'
      WHEN 'x' THEN 'EXTENDED' END
  FROM pg_attribute own
    LEFT JOIN LATERAL (
      SELECT attrelid, attnum, attstorage FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
      WHERE inhrelid = own.attrelid AND attname = own.attname LIMIT 1) parent ON true
    LEFT JOIN pg_attrdef ON adrelid = coalesce(parent.attrelid, own.attrelid)
      AND adnum = coalesce(parent.attnum, own.attnum)
  WHERE own.attrelid = $1 AND own.attnum > 0 AND NOT own.attisdropped ORDER BY own.attnum)";

bool has_inherited_columns_first(const Table& table, const Snapshot& database) {
  std::set<std::string> seen;
  for (const uint32_t oid : table.parents) {
    const Table* parent = database.table(oid);
    if (parent == nullptr) return false;
    for (const Column& each : parent->columns) {
      if (seen.insert(each.name).second && table.columns.at(seen.size() - 1).name != each.name)
        return false;
    }
  }
  return true;
}

std::string creation_of_model(const std::string& model, const Table& table,
                              const Snapshot& database) {
  std::vector<std::string> columns;
  std::string storage;
  for (const auto& row : database.session().query(kModelQuery, {std::to_string(table.oid)})) {
    columns.push_back(row[0].value() + ' ' + row[1].value());
    if (row[2]) {
      storage += fmt::format("ALTER TABLE {} ALTER {} SET STORAGE {};\n", model, row[0].value(),
                             row[2].value());
    }
  }
  return fmt::format("CREATE TABLE {} ({});\n{}", model, absl::StrJoin(columns, ", "), storage);
}

}  // namespace

void keep_order_of_inherited_columns(Schema& schema, const Snapshot& database) {
  for (const auto& [oid, table] : database.tables()) {
    if (schema.find(table.key()) == nullptr || has_inherited_columns_first(table, database))
      continue;
    std::string& sql = schema.edit(table.key()).create;
    const std::string searched = outside_quotes(sql);
    const size_t parents = searched.find(kInherits);
    if (parents == std::string::npos) continue;  // A partition is made by itself.
    const std::string model = identifier(table.schema) + ".varve_column_order";
    sql.insert(
        searched.find(";\n", parents) + 2,
        fmt::format("ALTER TABLE {0} NO INHERIT {1};\nDROP TABLE {1};\n", table.sql_name, model));
    sql.insert(parents + kInherits.size(), model + ", ");
    sql.insert(0, creation_of_model(model, table, database));
  }
}

}  // namespace varve::compare
