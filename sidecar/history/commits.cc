#include "sidecar/history/commits.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <deque>

#include "sidecar/history/ddl.h"
#include "sidecar/wal/xid.h"

namespace varve::history {
namespace {

constexpr uint64_t kFirstStretchBytes = 1 << 20;

using Kind = wal::RowChange::Kind;

struct Counts {
  int64_t inserted = 0;
  int64_t updated = 0;
  int64_t deleted = 0;
  bool moved_out = false;
  bool may_have_new_keys = false;
  FileChanges changes;
  Lsn start = Lsn::max();  // Just before the first of them.
};
using Tally = std::map<RelationId, Counts>;

std::vector<uint32_t> all_xids(const wal::TransactionEnd& end) {
  std::vector<uint32_t> xids = end.subtransactions;
  xids.push_back(end.xid);
  std::ranges::sort(xids);
  return xids;
}

// The WAL says which partition a row left, and not which it went to.
void spread_moves(std::vector<TableChange>& tables) {
  std::set<TableName> parents;
  for (const TableChange& each : tables) {
    if (each.has_moves) parents.insert(each.ancestors.begin(), each.ancestors.end());
  }
  for (TableChange& each : tables) {
    each.has_moves = std::ranges::any_of(
        each.ancestors, [&](const TableName& name) { return parents.contains(name); });
  }
}

// Tallies each transaction's rows, and gives them names when it commits.
class Ledger {
 public:
  explicit Ledger(const branch::History& history) : history_(history) {}

  void count(Lsn before, const wal::DecodedRecord& record, const wal::RowChange& change) {
    Counts& counts = running_[record.xid][change.relation];
    counts.changes.add(record, change, allowance_);
    counts.start = std::min(counts.start, before);
    if (change.kind == Kind::kInsert) counts.inserted += change.rows;
    if (change.kind == Kind::kRetract) --counts.inserted;
    if (change.kind == Kind::kUpdate) ++counts.updated;
    if (change.kind == Kind::kDelete || change.kind == Kind::kMoveOut) ++counts.deleted;
    counts.moved_out |= change.kind == Kind::kMoveOut;
    counts.may_have_new_keys |= change.may_change_key;
  }

  // Returns what the transaction did, and forgets the names that it may have changed.
  Tally close(const wal::TransactionEnd& end) {
    Tally total;
    for (const uint32_t xid : all_xids(end)) {
      const auto entry = running_.extract(xid);
      if (entry.empty()) continue;
      if (!end.committed) aborted_.insert(xid);
      for (const auto& [relation, counts] : entry.mapped()) {
        Counts& sum = total[relation];
        sum.inserted += counts.inserted;
        sum.updated += counts.updated;
        sum.deleted += counts.deleted;
        sum.moved_out |= counts.moved_out;
        sum.may_have_new_keys |= counts.may_have_new_keys;
        sum.changes.add(counts.changes);
        sum.start = std::min(sum.start, counts.start);
      }
    }
    for (const auto& [relation, counts] : total) {
      if (relation.database.oid == 0) databases_.clear();
      const auto known = tables_.find(relation.database.oid);
      if (known != tables_.end() && known->second.is_read_from(relation.number)) {
        tables_.erase(known);
      }
    }
    for (const RelationId& dropped : end.dropped) tables_.erase(dropped.database.oid);
    return total;
  }

  Commit describe(const wal::TransactionEnd& end, const Tally& tally, Lsn lsn) {
    lsn_ = lsn;
    xids_ = all_xids(end);
    uint32_t database = end.database;
    bool may_be_ddl = false;
    std::map<uint32_t, TableChange> changes;  // By the table's oid.
    for (const auto& [relation, counts] : tally) {
      if (relation.database.oid != 0) database = relation.database.oid;
      const NamedRow* table = table_of(relation);
      may_be_ddl |= table == nullptr;
      if (table == nullptr) continue;
      TableChange& change = change_of(changes, relation, *table);
      change.inserted += counts.inserted;
      change.updated += counts.updated;
      change.deleted += counts.deleted;
      change.has_moves |= counts.moved_out;
      change.may_have_new_keys |= counts.may_have_new_keys;
    }
    for (const RelationId& relation : end.dropped) {
      const NamedRow* table = table_of(relation);
      if (table != nullptr) classify_drop(relation, *table, change_of(changes, relation, *table));
    }
    Commit commit{time_from_us(end.time_us), lsn, end.xid, database_name(database)};
    if (may_be_ddl && database != 0) add_ddl(database, tally, commit, changes);
    for (auto& [oid, change] : changes) commit.tables.push_back(std::move(change));
    spread_moves(commit.tables);
    commit.partial = history_.may_precede_horizon(end.xid);
    return commit;
  }

 private:
  bool has_effect(uint32_t xid) const {
    return xid != 0 && !aborted_.contains(xid) && !running_.contains(xid);
  }
  bool is_ours(uint32_t xid) const { return std::ranges::binary_search(xids_, xid); }
  bool is_live(const RowVersion& row) const {
    return has_effect(row.xmin) && !has_effect(row.xmax);
  }

  // The live version if there is one, else the last that there was.
  template <typename Predicate>
  const NamedRow* best(const std::vector<NamedRow>& rows, Predicate matches) const {
    const NamedRow* found = nullptr;
    for (const NamedRow& row : rows) {
      if (!matches(row) || !has_effect(row.xmin)) continue;
      if (is_live(row)) return &row;
      if (found == nullptr || wal::xid_precedes(found->xmax, row.xmax)) found = &row;
    }
    return found;
  }

  const DatabaseTables& tables_of(uint32_t database) {
    if (!tables_.contains(database)) {
      history_.branch().read_at(lsn_, false, history_.cancelled(), [&](Lsn at) {
        tables_[database] = read_database_tables(history_.branch(), database, at);
      });
    }
    return tables_[database];
  }

  const NamedRow* table_of(const RelationId& relation) {
    if (relation.database.oid == 0) return nullptr;
    // A rewrite builds the new file under a passing name, and then swaps the two.
    return best(tables_of(relation.database.oid).classes, [&](const NamedRow& row) {
      return row.file_number == relation.number && (row.kind == 'r' || row.kind == 'm') &&
             !row.name.starts_with("pg_temp_");
    });
  }

  const NamedRow* with_oid(const std::vector<NamedRow>& rows, uint32_t oid) const {
    return best(rows, [&](const NamedRow& row) { return row.oid == oid; });
  }

  TableName name_of(const DatabaseTables& tables, const NamedRow& table) const {
    const NamedRow* schema = with_oid(tables.schemas, table.schema);
    return {schema != nullptr ? schema->name : "", table.name};
  }

  void add_ancestors(const DatabaseTables& tables, uint32_t oid, std::set<uint32_t>& found) const {
    for (auto [each, end] = tables.parents.equal_range(oid); each != end; ++each) {
      const ParentRow& link = each->second;
      if ((is_live(link) || is_ours(link.xmax)) && found.insert(link.parent).second)
        add_ancestors(tables, link.parent, found);
    }
  }

  TableChange& change_of(std::map<uint32_t, TableChange>& changes, const RelationId& relation,
                         const NamedRow& table) {
    if (const auto known = changes.find(table.oid); known != changes.end()) return known->second;
    const DatabaseTables& tables = tables_of(relation.database.oid);
    TableChange& change = changes[table.oid] = {name_of(tables, table)};
    std::set<uint32_t> ancestors;
    add_ancestors(tables, table.oid, ancestors);
    for (const uint32_t oid : ancestors) {
      if (const NamedRow* row = with_oid(tables.classes, oid))
        change.ancestors.push_back(name_of(tables, *row));
    }
    return change;
  }

  DdlDescriber::Description describe_ddl(uint32_t database, const Tally& tally) {
    const DatabaseTables& tables = tables_of(database);
    DdlDescriber describer({history_.branch().cluster().pg_major,
                            [this](uint32_t xid) { return is_ours(xid); },
                            [&](const NamedRow& row) {
                              const TableName name = name_of(tables, row);
                              return name.schema + '.' + name.name;
                            },
                            [&](uint32_t oid) {
                              const NamedRow* row = with_oid(tables.classes, oid);
                              return row != nullptr && row->is_table() ? row : nullptr;
                            }});
    for (const auto& each : tally) {
      const auto catalog = tables.catalogs.find(each.first.number);
      if (catalog == tables.catalogs.end()) continue;
      describer.note_catalog(catalog->second);
      if (!DdlDescriber::reads(catalog->second)) continue;
      history_.branch().read_at(lsn_, false, history_.cancelled(), [&](Lsn at) {
        read_rows(history_.branch(), each.first, each.second.changes.blocks(), at,
                  [&](RowVersion version, std::string_view data) {
                    describer.note_row(catalog->second, version, data);
                  });
      });
    }
    return describer.finish();
  }

  void add_ddl(uint32_t database, const Tally& tally, Commit& commit,
               std::map<uint32_t, TableChange>& changes) {
    DdlDescriber::Description found = describe_ddl(database, tally);
    const DatabaseTables& tables = tables_of(database);
    commit.ddl = std::move(found.deeds);
    for (const auto& [oid, column] : found.dropped_columns)
      change_of(changes, {{0, database}}, *with_oid(tables.classes, oid))
          .dropped_columns.push_back(column);
    for (const NamedRow& row : tables.classes) {
      if (found.altered_tables.contains(row.oid) && row.is_table() &&
          (is_ours(row.xmax) || is_live(row)))
        commit.altered.push_back(name_of(tables, row));
    }
  }

  void classify_drop(const RelationId& relation, const NamedRow& table, TableChange& change) {
    const std::string passing_name = fmt::format("pg_temp_{}", table.oid);
    const auto& rows = tables_of(relation.database.oid).classes;
    const NamedRow* now = with_oid(rows, table.oid);
    change.dropped = now == nullptr || !is_live(*now);
    if (change.dropped) return;
    const bool was_rebuilt = std::ranges::any_of(
        rows, [&](const NamedRow& row) { return row.name == passing_name && is_ours(row.xmin); });
    const ingest::Relations& files = history_.branch().relations();
    const bool was_moved = files.exists({relation}, lsn_ - 1) &&
                           !files.exists({{relation.database, now->file_number}}, lsn_);
    change.rewritten = was_rebuilt || was_moved;
    change.truncated = !change.rewritten;
  }

  std::string database_name(uint32_t oid) {
    if (oid == 0) return "";
    if (databases_.empty()) {
      history_.branch().read_at(lsn_, false, history_.cancelled(), [&](Lsn at) {
        databases_ = read_databases(history_.branch(), at);
      });
    }
    const NamedRow* row = with_oid(databases_, oid);
    return row != nullptr ? row->name : std::to_string(oid);
  }

  const branch::History& history_;
  // Of the commit that is being described.
  Lsn lsn_;
  std::vector<uint32_t> xids_;

  absl::flat_hash_map<uint32_t, Tally> running_;
  BitmapAllowance allowance_;
  absl::flat_hash_set<uint32_t> aborted_;
  std::map<uint32_t, DatabaseTables> tables_;
  std::vector<NamedRow> databases_;
};

}  // namespace

void list_commits(const branch::History& history, Lsn since, Lsn until,
                  const std::function<bool(const Commit&)>& visitor) {
  Ledger ledger(history);
  const Lsn start = start_of_commits(history, since, until);
  Lsn last_commit = start;
  const auto visit = [&](Lsn before, const wal::Record& record, const wal::DecodedRecord& decoded) {
    if (record.end > until) return false;
    if (const auto change = wal::row_change(decoded)) ledger.count(before, decoded, *change);
    const auto end = history.transaction_end(decoded);
    if (!end) return true;
    Tally tally = ledger.close(*end);
    if (!end->committed) return true;
    const Lsn previous = std::exchange(last_commit, record.end);
    if (record.end <= since) return true;
    Commit commit = ledger.describe(*end, tally, record.end);
    Lsn began = before;
    for (auto& [file, counts] : tally) {
      began = std::min(began, counts.start);
      commit.changes[file] = std::move(counts.changes);
    }
    commit.preceding = std::max(previous, began);
    return visitor(commit);
  };
  history.scan(start, visit);
}

void list_first_commits(const branch::History& history, Lsn since, Lsn until,
                        const std::function<bool(const Commit&)>& visitor) {
  bool wants_more = true;
  for (uint64_t bytes = kFirstStretchBytes; wants_more && since < until; bytes *= 4) {
    const Lsn end = until - since > bytes ? history.resolve(since + bytes).end : until;
    list_commits(history, std::exchange(since, end), end,
                 [&](const Commit& commit) { return wants_more = visitor(commit); });
  }
}

std::vector<Commit> find_last_commits(const branch::History& history, Lsn since, Lsn until,
                                      size_t count,
                                      const std::function<bool(const Commit&)>& is_wanted) {
  std::vector<Commit> found;
  for (uint64_t bytes = kFirstStretchBytes; found.size() < count && since < until; bytes *= 4) {
    const Lsn start = until - since > bytes ? history.resolve(until - bytes).end : since;
    std::deque<Commit> last;
    list_commits(history, start, std::exchange(until, start), [&](const Commit& commit) {
      if (is_wanted(commit)) last.emplace_front(commit).changes.clear();
      if (found.size() + last.size() > count) last.pop_back();
      return true;
    });
    found.insert(found.end(), last.begin(), last.end());
  }
  return found;
}

void list_row_changes(const branch::History& history, uint32_t xid,
                      const std::set<uint32_t>& relations,
                      const std::function<void(RowPlace, std::optional<RowPlace>)>& visitor) {
  const branch::History::FoundCommit commit = history.find_commit(xid);
  if (history.may_precede_horizon(commit.end.xid)) {
    throw history.branch().outside_window(fmt::format("the start of transaction {}", xid), true);
  }
  const auto xids = all_xids(commit.end);
  std::optional<RowPlace> moving;
  history.scan(history.start_of(commit.end.xid), [&](Lsn before, const auto&, const auto& decoded) {
    const auto change = wal::row_change(decoded);
    if (change && relations.contains(change->relation.number) &&
        std::ranges::binary_search(xids, decoded.xid)) {
      const RowPlace from{change->relation.number, change->before};
      const RowPlace to{change->relation.number, change->after};
      if (moving)
        visitor(*moving, change->kind == Kind::kInsert ? std::optional(to) : std::nullopt);
      moving = change->kind == Kind::kMoveOut ? std::optional(from) : std::nullopt;
      if (change->kind == Kind::kUpdate) visitor(from, to);
      if (change->kind == Kind::kDelete) visitor(from, std::nullopt);
    }
    return before < commit.before;
  });
  if (moving) visitor(*moving, std::nullopt);
}

}  // namespace varve::history
