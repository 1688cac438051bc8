#include "sidecar/tenant/commits.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "sidecar/tenant/system_tables.h"
#include "sidecar/wal/xid.h"

namespace varve::tenant {
namespace {

using Kind = wal::RowChange::Kind;

struct Counts {
  int64_t inserted = 0;
  int64_t updated = 0;
  int64_t deleted = 0;
};
using Tally = std::map<RelationId, Counts>;

std::vector<uint32_t> all_xids(const wal::TransactionEnd& end) {
  std::vector<uint32_t> xids = end.subtransactions;
  xids.push_back(end.xid);
  std::ranges::sort(xids);
  return xids;
}

// Tallies each transaction's rows, and gives them names when it commits.
class Ledger {
 public:
  explicit Ledger(const History& history) : history_(history) {}

  void count(uint32_t xid, const wal::RowChange& change) {
    Counts& counts = running_[xid][change.relation];
    if (change.kind == Kind::kInsert) counts.inserted += change.rows;
    if (change.kind == Kind::kRetract) --counts.inserted;
    if (change.kind == Kind::kUpdate) ++counts.updated;
    if (change.kind == Kind::kDelete || change.kind == Kind::kMoveOut) ++counts.deleted;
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
        sum = {sum.inserted + counts.inserted, sum.updated + counts.updated,
               sum.deleted + counts.deleted};
      }
    }
    for (const auto& [relation, counts] : total) {
      if (relation.database.oid == 0) databases_.clear();
      const auto known = tables_.find(relation.database.oid);
      if (known != tables_.end() && (relation.number == known->second.class_file ||
                                     relation.number == known->second.schema_file)) {
        tables_.erase(known);
      }
    }
    for (const RelationId& dropped : end.dropped) tables_.erase(dropped.database.oid);
    return total;
  }

  Commit describe(const wal::TransactionEnd& end, const Tally& tally, Lsn lsn) {
    lsn_ = lsn;
    uint32_t database = end.database;
    std::map<uint32_t, TableChange> changes;  // By the table's oid.
    for (const auto& [relation, counts] : tally) {
      if (relation.database.oid != 0) database = relation.database.oid;
      const NamedRow* table = table_of(relation);
      if (table == nullptr) continue;
      TableChange& change = change_of(changes, relation, *table);
      change.inserted += counts.inserted;
      change.updated += counts.updated;
      change.deleted += counts.deleted;
    }
    for (const RelationId& relation : end.dropped) {
      const NamedRow* table = table_of(relation);
      if (table != nullptr)
        classify_drop(end, relation, *table, change_of(changes, relation, *table));
    }
    Commit commit{time_from_us(end.time_us), lsn, end.xid, database_name(database)};
    for (auto& [oid, change] : changes) commit.tables.push_back(std::move(change));
    commit.partial = history_.may_precede_horizon(end.xid);
    return commit;
  }

 private:
  bool has_effect(uint32_t xid) const {
    return xid != 0 && !aborted_.contains(xid) && !running_.contains(xid);
  }
  bool is_live(const NamedRow& row) const { return has_effect(row.xmin) && !has_effect(row.xmax); }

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

  TableChange& change_of(std::map<uint32_t, TableChange>& changes, const RelationId& relation,
                         const NamedRow& table) {
    const NamedRow* schema = best(tables_of(relation.database.oid).schemas,
                                  [&](const NamedRow& row) { return row.oid == table.schema; });
    return changes
        .try_emplace(table.oid, TableChange{schema != nullptr ? schema->name : "", table.name})
        .first->second;
  }

  void classify_drop(const wal::TransactionEnd& end, const RelationId& relation,
                     const NamedRow& table, TableChange& change) {
    const auto xids = all_xids(end);
    const std::string passing_name = fmt::format("pg_temp_{}", table.oid);
    const auto& rows = tables_of(relation.database.oid).classes;
    const NamedRow* now = best(rows, [&](const NamedRow& row) { return row.oid == table.oid; });
    change.dropped = now == nullptr || !is_live(*now);
    if (change.dropped) return;
    const bool was_rebuilt = std::ranges::any_of(rows, [&](const NamedRow& row) {
      return row.name == passing_name && std::ranges::binary_search(xids, row.xmin);
    });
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
    const NamedRow* row = best(databases_, [&](const NamedRow& each) { return each.oid == oid; });
    return row != nullptr ? row->name : std::to_string(oid);
  }

  const History& history_;
  Lsn lsn_;
  absl::flat_hash_map<uint32_t, Tally> running_;
  absl::flat_hash_set<uint32_t> aborted_;
  std::map<uint32_t, DatabaseTables> tables_;
  std::vector<NamedRow> databases_;
};

// Far enough back to see the whole of each transaction that commits after `since`.
Lsn scan_start(const History& history, Lsn since) {
  if (since <= history.horizon()) return history.horizon();
  std::optional<uint32_t> oldest;
  history.scan(since, [&](Lsn, const auto&, const auto& decoded) {
    const auto end = history.transaction_end(decoded);
    if (end && end->committed && (!oldest || wal::xid_precedes(end->xid, *oldest)))
      oldest = end->xid;
    return true;
  });
  return oldest ? std::min(since, history.start_of(*oldest)) : since;
}

}  // namespace

void list_commits(const History& history, Lsn since,
                  const std::function<bool(const Commit&)>& visitor) {
  Ledger ledger(history);
  history.scan(scan_start(history, since),
               [&](Lsn, const wal::Record& record, const auto& decoded) {
                 if (const auto change = wal::row_change(decoded))
                   ledger.count(decoded.xid, *change);
                 const auto end = history.transaction_end(decoded);
                 if (!end) return true;
                 const Tally tally = ledger.close(*end);
                 return !end->committed || record.end <= since ||
                        visitor(ledger.describe(*end, tally, record.end));
               });
}

void list_row_changes(const History& history, uint32_t xid, const std::set<uint32_t>& relations,
                      const std::function<void(RowPlace, std::optional<RowPlace>)>& visitor) {
  const History::FoundCommit commit = history.find_commit(xid);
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

}  // namespace varve::tenant
