#include "sidecar/compare/diff.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include "common/spelling.h"
#include "sidecar/compare/migration.h"
#include "sidecar/compare/scope.h"

namespace varve::compare {
namespace {

struct Databases {
  std::vector<std::string> shared;
  std::vector<std::string> differing;  // Of those, the ones that may.
  std::vector<SchemaChange> unshared;
};

Databases find_databases(const MomentPair& moments, const DiffOptions& options) {
  const auto from = moments.from().databases();
  const auto to = moments.to().databases();
  auto all = from;
  all.insert(to.begin(), to.end());
  Databases found;
  std::vector<std::string> names;
  for (const auto& [name, oid] : all) {
    names.push_back(name);
    if (!options.database.empty() && name != options.database) continue;
    if (!from.contains(name) || !to.contains(name)) {
      found.unshared.push_back({name, to.contains(name) ? RowChange::kAdded : RowChange::kRemoved,
                                "database", "database " + name});
      continue;
    }
    found.shared.push_back(name);
    if (oid != to.at(name) || moments.may_differ(oid)) found.differing.push_back(name);
  }
  // Any of them will show what has happened to the shared catalogs.
  if (found.differing.empty() && !found.shared.empty() && moments.may_differ(0))
    found.differing = {found.shared[0]};
  if (!found.shared.empty() || !found.unshared.empty()) return found;
  throw Error(Code::kNotFound, "neither side has a database \"{}\"", options.database)
      .with_hint(spelling_hint(options.database, names));
}

Error no_such_table(const std::string& name) {
  return {Code::kNotFound, "neither side has a table \"{}\"", name};
}

void report_schema(const Comparison& comparison, const Scope& scope,
                   const std::function<void(const SchemaChange&)>& visit) {
  if (!comparison.may_differ_in_schema()) return;
  const Schema& from = comparison.from().schema();
  std::map<std::string, const TablePair*> tables;
  for (const TablePair& pair : comparison.pairs()) {
    if (pair.to != nullptr && pair.to->kind != 'S') tables[pair.to->key()] = &pair;
  }
  const auto report = [&](RowChange change, const Object& object,
                          std::vector<std::string> details) {
    if (!scope.has(object.key) || object.kind.ends_with("ATTACH") ||
        object.kind == "SEQUENCE OWNED BY")
      return;
    visit({comparison.to().database(), change, absl::AsciiStrToLower(object.kind), object.title(),
           std::move(details)});
  };
  std::set<const Object*> kept;
  for (const Object& each : comparison.to().schema().objects()) {
    const TablePair* pair = tables.contains(each.key) ? tables[each.key] : nullptr;
    const Object* old = pair == nullptr         ? from.find(each.key)
                        : pair->from == nullptr ? nullptr
                                                : from.find(pair->from->key());
    kept.insert(old);
    if (old == nullptr) report(RowChange::kAdded, each, {});
    if (old == nullptr || are_same(old, &each)) continue;
    std::vector<std::string> details =
        pair != nullptr ? describe_alterations(*pair) : std::vector<std::string>();
    if (old->owner != each.owner) details.push_back("changed its owner to " + each.owner);
    report(RowChange::kChanged, each, details);
  }
  for (const Object& each : from.objects()) {
    if (!kept.contains(&each)) report(RowChange::kRemoved, each, {});
  }
}

RowCounts report_rows(const Comparison& comparison, const TablePair& pair,
                      const DiffOptions& options, const DiffVisitor& visitor) {
  uint64_t room = options.lists_rows() ? options.most_rows.value_or(UINT64_MAX) : 0;
  if (!pair.has_both() && room == 0) {
    const Snapshot& side = pair.to != nullptr ? comparison.to() : comparison.from();
    const uint64_t rows =
        std::stoull(side.session().value("SELECT count(*) FROM ONLY " + pair.either().sql_name));
    return pair.to != nullptr ? RowCounts{.added = rows} : RowCounts{.removed = rows};
  }
  // A value that reads the same in another type is the same.
  const RowShape shape = RowShape::of(pair, [](const ColumnPair&) { return true; });
  return compare_rows(comparison, pair, shape, [&](RowChange change, auto from, auto to) {
    if (room == 0) return;
    --room;
    visitor.on_row(comparison.to().database(), pair.either(), shape, change, from, to);
  });
}

void say_what_is_not_compared(const Client& client, const Scope& scope) {
  for (const TablePair* pair : scope.named()) {
    if (!pair->is_logged())
      client.notice("{} is unlogged, so its rows have no history.", pair->either().title());
  }
}

// Null if the two are the same.
std::unique_ptr<Script> script_for(const Client& client, const Comparison& comparison,
                                   const Scope& scope, const DiffOptions& options) {
  SchemaScript ddl;
  if (const Snapshot& from = comparison.from(); comparison.may_differ_in_schema()) {
    ddl = SchemaScript(from.schema(), with_changes(from.schema(), comparison, scope), from,
                       changeable_tables(from.schema(), comparison, scope));
  }
  Migration migration{comparison, comparison.from(), ddl};
  for (const TablePair& pair : comparison.pairs()) {
    if (scope.has(pair) && !options.schema_only) {
      migration.jobs.push_back({&pair, pair.from});
    } else if (pair.has_both() && ddl.makes(pair.to->key())) {
      migration.jobs.push_back({.pair = &pair, .now = pair.from, .keeps_rows = true});
    }
  }
  auto script = std::make_unique<Script>(comparison.to(), "Made by varve diff. Run it with psql.");
  const MigrationOutcome outcome = write_migration(*script, migration);
  for (const std::string& remark : outcome.remarks) client.notice("{}", remark);
  say_what_is_not_compared(client, scope);
  if (ddl.is_empty() && !outcome.counts.any() && !outcome.changes_views_or_sequences)
    return nullptr;
  return script;
}

}  // namespace

bool diff(const Client& client, const Moment& from, const Moment& to, const DiffOptions& options,
          const DiffVisitor& visitor) {
  const MomentPair moments(client, from, to);
  const Databases databases = find_databases(moments, options);
  bool differs = false;
  std::set<std::string> others;
  bool has_table = options.table.empty();
  const auto on_schema = [&](const SchemaChange& change) {
    differs = true;
    visitor.on_schema(change);
  };
  if (has_table) std::ranges::for_each(databases.unshared, on_schema);
  for (const std::string& database : has_table ? databases.differing : databases.shared) {
    const Comparison comparison(moments, database, Snapshot::Encoding::kUtf8);
    const Scope scope(comparison, options.table);
    has_table |= !scope.named().empty();
    report_schema(comparison, scope, on_schema);
    for (const std::string& what : comparison.other_changes()) {
      if (options.table.empty() && others.insert(what).second)
        on_schema({database, RowChange::kChanged, "other", what});
    }
    if (options.schema_only) continue;
    say_what_is_not_compared(client, scope);
    for (const TablePair& pair : comparison.pairs()) {
      if (!scope.has(pair) || !pair.either().has_rows()) continue;
      const RowCounts counts = report_rows(comparison, pair, options, visitor);
      if (counts.any()) visitor.on_table(database, pair.either(), counts);
      differs |= counts.any();
    }
  }
  if (!has_table) throw no_such_table(options.table);
  return differs;
}

bool write_diff_script(const Client& client, const Moment& from, const Moment& to,
                       const DiffOptions& options, std::ostream& out) {
  const MomentPair moments(client, from, to);
  const Databases databases = find_databases(moments, options);
  bool has_table = options.table.empty();
  if (has_table && !databases.unshared.empty()) {
    throw Error(Code::kRefused, "only one side has {}", databases.unshared[0].title)
        .with_hint("Copy that with pg_dump, and name the others with --database.");
  }
  std::map<std::string, std::unique_ptr<Script>> scripts;
  std::set<std::string> others;
  for (const std::string& database : databases.shared) {
    // Sequences move without a trace in the list of changed blocks.
    if (database == "template1" && options.database.empty() &&
        std::ranges::count(databases.differing, database) == 0)
      continue;
    const Comparison comparison(moments, database, Snapshot::Encoding::kOwn);
    const Scope scope(comparison, options.table);
    has_table |= !scope.named().empty();
    for (const std::string& what : comparison.other_changes()) {
      if (options.table.empty() && others.insert(what).second)
        client.notice("The script leaves out a difference in {}.", what);
    }
    if (auto script = script_for(client, comparison, scope, options))
      scripts[database] = std::move(script);
  }
  if (!has_table) throw no_such_table(options.table);
  if (scripts.size() > 1) {
    throw Error(Code::kInvalid, "a script is for one database, and these differ: {}",
                absl::StrJoin(scripts, ", ",
                              [](std::string* text, const auto& each) { *text += each.first; }))
        .with_hint("Name one with --database.");
  }
  for (const auto& [database, script] : scripts) script->print(out);
  return !scripts.empty() || !others.empty();
}

}  // namespace varve::compare
