#include "sidecar/compare/table_script.h"

#include <climits>

#include "sidecar/compare/script.h"

namespace varve::compare {
namespace {

std::vector<std::pair<std::string, std::string>> checks_only_in(const Table& table,
                                                                const Table& other) {
  std::vector<std::pair<std::string, std::string>> only;
  for (const auto& [name, definition] : table.checks) {
    const auto same = other.checks.find(name);
    if (same == other.checks.end() || same->second != definition)
      only.emplace_back(name, definition);
  }
  return only;
}

bool can_alter_column(const TablePair& pair, const ColumnPair& column) {
  if (column.to == nullptr) return true;
  if (column.from == nullptr) return column.to->traits.empty();
  const auto is_in_the_way = [&](const ColumnPair& other) {
    return &other != &column && other.to != nullptr && other.from != nullptr &&
           other.from->name == column.to->name;
  };
  return column.keeps_values() && column.from->traits == column.to->traits &&
         column.from->collation == column.to->collation &&
         std::ranges::none_of(pair.columns, is_in_the_way);
}

void alter_column(const TablePair& pair, const ColumnPair& column, Alterations& out) {
  const auto alter = [](std::string& text, const Table* table, const std::string& action) {
    text += fmt::format("ALTER TABLE ONLY {} {};\n", table->sql_name, action);
  };
  const auto& [from, to] = column;
  if (to == nullptr) return alter(out.removals, pair.from, "DROP COLUMN " + from->sql_name);
  const std::string own = "ALTER COLUMN " + to->sql_name;
  if (from == nullptr) {
    const bool is_newer = to->number > pair.from->column_count;
    alter(out.additions, pair.to,
          fmt::format("ADD COLUMN {} {}{} DEFAULT {}", to->sql_name, to->type, to->collation,
                      literal(is_newer ? to->missing_value : std::nullopt)));
    alter(out.additions, pair.to, own + " DROP DEFAULT");
  } else if (from->name != to->name) {
    alter(out.renames, pair.to,
          fmt::format("RENAME COLUMN {} TO {}", from->sql_name, to->sql_name));
  }
  const Column before = from != nullptr ? *from : Column();
  if (before.default_value != to->default_value && from != nullptr)
    alter(out.removals, pair.from, "ALTER COLUMN " + from->sql_name + " DROP DEFAULT");
  if (before.default_value != to->default_value && !to->default_value.empty())
    alter(out.finish, pair.to, own + " SET DEFAULT " + to->default_value);
  if (before.is_required && !to->is_required) alter(out.additions, pair.to, own + " DROP NOT NULL");
  if (!before.is_required && to->is_required) alter(out.finish, pair.to, own + " SET NOT NULL");
}

}  // namespace

bool can_alter(const TablePair& pair) {
  const auto is_alone = [](const Table& table) {
    return table.kind == 'r' && table.parents.empty() && !table.has_children;
  };
  if (!is_alone(*pair.from) || !is_alone(*pair.to) || pair.from->traits != pair.to->traits ||
      pair.from->schema != pair.to->schema)
    return false;
  // A new column can only come last.
  int last = 0;
  for (const ColumnPair& each : pair.columns) {
    if (each.to == nullptr) continue;
    const int place = each.from != nullptr ? each.from->number : INT_MAX;
    if (place < std::exchange(last, place) || !can_alter_column(pair, each)) return false;
  }
  return true;
}

Alterations alterations_of(const TablePair& pair) {
  Alterations out;
  for (const auto& [name, definition] : checks_only_in(*pair.from, *pair.to))
    out.removals +=
        fmt::format("ALTER TABLE ONLY {} DROP CONSTRAINT {};\n", pair.from->sql_name, name);
  if (pair.from->name != pair.to->name) {
    out.renames = fmt::format("ALTER TABLE {} RENAME TO {};\n", pair.from->sql_name,
                              identifier(pair.to->name));
  }
  for (const auto& [name, definition] : checks_only_in(*pair.to, *pair.from))
    out.finish += fmt::format("ALTER TABLE ONLY {} ADD CONSTRAINT {} {};\n", pair.to->sql_name,
                              name, definition);
  for (const ColumnPair& each : pair.columns) alter_column(pair, each, out);
  return out;
}

std::vector<std::string> describe_alterations(const TablePair& pair) {
  std::vector<std::string> all;
  if (pair.from->title() != pair.to->title()) all.push_back("renamed from " + pair.from->title());
  for (const auto& [from, to] : pair.columns) {
    if (from == nullptr) all.push_back(fmt::format("added column {} {}", to->name, to->type));
    if (to == nullptr) all.push_back("removed column " + from->name);
    if (from == nullptr || to == nullptr) continue;
    if (from->name != to->name)
      all.push_back(fmt::format("renamed column {} to {}", from->name, to->name));
    if (from->type != to->type)
      all.push_back(fmt::format("changed column {} from {} to {}", to->name, from->type, to->type));
    if (from->default_value != to->default_value)
      all.push_back("changed the default of " + to->name);
    if (from->is_required != to->is_required)
      all.push_back(
          fmt::format("made column {} {}", to->name, to->is_required ? "NOT NULL" : "nullable"));
  }
  for (const auto& [name, definition] : checks_only_in(*pair.from, *pair.to)) {
    if (definition.starts_with("CHECK")) all.push_back("removed constraint " + name);
  }
  for (const auto& [name, definition] : checks_only_in(*pair.to, *pair.from)) {
    if (definition.starts_with("CHECK")) all.push_back("added constraint " + name);
  }
  return all;
}

}  // namespace varve::compare
