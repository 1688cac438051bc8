#include "sidecar/history/table_filter.h"

#include "common/spelling.h"
#include "common/text.h"
#include "sidecar/history/system_tables.h"

namespace varve::history {
namespace {

void for_each_table(const branch::Branch& branch, Lsn lsn,
                    const std::function<void(const TableName&, const NamedRow&)>& visit) {
  std::set<uint32_t> databases;
  for (const NamedRow& row : read_databases(branch, lsn)) databases.insert(row.oid);
  for (const uint32_t database : databases) {
    const DatabaseTables tables = read_database_tables(branch, database, lsn);
    std::map<uint32_t, std::string> schemas;
    for (const NamedRow& row : tables.schemas) {
      if (row.xmax == 0 || !schemas.contains(row.oid)) schemas[row.oid] = row.name;
    }
    for (const NamedRow& row : tables.classes) {
      if (row.is_table()) visit({schemas[row.schema], row.name}, row);
    }
  }
}

}  // namespace

bool TableFilter::passes(const TableChange& change) const {
  const auto is_named = [this](const TableName& table) { return matches(table); };
  return typed_.empty() || is_named(change) || std::ranges::any_of(change.ancestors, is_named);
}

bool TableFilter::passes(const Commit& commit) const {
  return typed_.empty() ||
         std::ranges::any_of(commit.altered, [this](const auto& each) { return matches(each); }) ||
         std::ranges::any_of(commit.tables, [this](const auto& each) { return passes(each); });
}

void TableFilter::require_table(const branch::History& history, Lsn since) const {
  if (typed_.empty()) return;
  branch::Branch& branch = history.branch();
  std::vector<std::string> others;
  bool is_logged = false;
  bool is_unlogged = false;
  for (const Lsn lsn : {branch.head(), since}) {
    branch.read_at(lsn, false, history.cancelled(), [&](Lsn at) {
      for_each_table(branch, at, [&](const TableName& table, const NamedRow& row) {
        if (!matches(table)) return others.push_back(table.name);
        (row.is_logged ? is_logged : is_unlogged) = true;
      });
    });
    if (is_logged) return;
  }
  if (is_unlogged) throw Error(Code::kRefused, "\"{}\" is unlogged, and has no history", typed_);
  throw Error(Code::kNotFound, "{} has no table \"{}\"", branch.name(), typed_)
      .with_hint(spelling_hint(typed_, others));
}

}  // namespace varve::history
