// WAL says which row versions a transaction replaced, but not what they held. So this reads them on
// two temporary servers: one just before the commit, and one just after.
#include <absl/strings/str_join.h>

#include <map>

#include "proto/convert.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/past_server.h"
#include "sidecar/cli/terminal.h"
#include "sidecar/cli/undo_script.h"

namespace varve::cli {
namespace {

using Row = Connection::Row;

constexpr size_t kRowsPerBatch = 1000;

struct Place {
  uint32_t file;
  uint32_t block;
  uint32_t offset;

  static Place of(const v1::RowChange::Row& row) {
    return {row.relation(), row.block(), row.offset()};
  }
  std::string ctid() const { return fmt::format("({},{})", block, offset); }
  auto operator<=>(const Place&) const = default;
};

// The table itself, or a partition of its tree: an update can move a row to any of them.
struct Heap {
  std::string name;        // Qualified and quoted.
  bool is_wanted = false;  // It is in the table that the user named.
  bool truncated = false;
  bool has_inserts = false;
};
using Heaps = std::map<uint32_t, Heap>;  // By file number.

// What the transaction did in all to the rows that it found.
struct NetEffect {
  std::vector<Place> deleted;
  std::vector<std::pair<Place, Place>> updated;  // From and to, the last change first.
};

v1::Commit find_commit(const Client& client, const BranchRef& ref, uint32_t xid) {
  v1::Commit found;
  client.list_commits(ref, BeforeXid{xid}, 1, [&](const v1::Commit& commit) { found = commit; });
  return found;
}

std::string find_table(const Connection& before, const v1::Commit& commit,
                       const std::string& name) {
  // As "varve log" prints it, and failing that as SQL reads it.
  auto found = before.query(
      "SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
      " WHERE relkind IN ('r', 'p') AND $1 IN (relname::text, nspname || '.' || relname)",
      {name});
  if (found.size() > 1) {
    std::erase_if(found, [&](const Row& row) {
      return std::ranges::none_of(commit.tables(), [&](const auto& each) {
        return each.schema() == row[1] && each.name() == row[2];
      });
    });
    if (found.size() != 1)
      throw Error(Code::kInvalid, "more than one schema has a table \"{}\": name the schema too",
                  name);
  }
  if (found.empty())
    found = before.query(
        "SELECT oid FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'p')", {name});
  if (found.empty()) {
    throw Error(Code::kNotFound, "database \"{}\" had no table \"{}\" before transaction {}",
                commit.database(), name, commit.xid());
  }
  return found[0][0].value();
}

Heaps find_heaps(const Connection& before, const BranchRef& ref, const v1::Commit& commit,
                 const std::string& oid) {
  Heaps heaps;
  for (const Row& row : before.query(
           "SELECT relfilenode, nspname, relname, relpersistence,"
           "  c.oid = $1 OR c.oid IN (SELECT relid FROM pg_partition_tree($1::oid))"
           " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r'"
           " AND (c.oid = $1 OR pg_partition_root(c.oid) = pg_partition_root($1::oid))",
           {oid})) {
    Heap heap{before.quote_name(row[1].value()) + '.' + before.quote_name(row[2].value()),
              row[4] == "t"};
    if (heap.is_wanted && row[3] != "p")
      throw Error(Code::kRefused, "{} is unlogged, and has no history", heap.name);
    for (const auto& change : commit.tables()) {
      if (change.schema() != row[1] || change.name() != row[2]) continue;
      heap.truncated = heap.is_wanted && change.truncated();
      heap.has_inserts = change.inserted() > 0;
      if (!heap.is_wanted || (!change.dropped() && !change.rewritten())) continue;
      throw Error(Code::kRefused, "transaction {} {} {}, so its rows cannot be put back one by one",
                  commit.xid(), change.dropped() ? "dropped" : "rewrote", heap.name)
          .with_hint(fmt::format(
              "\"varve branch create {}/rescue --from {}@xid:{}\" has the table as it was.",
              ref.tenant, ref.text(), commit.xid()));
    }
    heaps.emplace(std::stoul(row[0].value()), heap);
  }
  return heaps;
}

NetEffect net_effect(const Client& client, const BranchRef& ref, uint32_t xid, const Heaps& heaps) {
  v1::ListRowChangesRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  request.set_xid(xid);
  for (const auto& [file, heap] : heaps) {
    if (!heap.truncated) request.add_relations(file);
  }
  NetEffect effect;
  struct Origin {
    Place place;
    uint64_t step;
  };
  std::map<Place, Origin> origins;  // By where the row is now.
  uint64_t step = 0;
  client.read(&Client::Stub::ListRowChanges, request,
              [&](const v1::ListRowChangesResponse& response) {
                for (const auto& change : response.changes()) {
                  const auto earlier = origins.extract(Place::of(change.before()));
                  const Place origin =
                      earlier.empty() ? Place::of(change.before()) : earlier.mapped().place;
                  if (change.has_after()) origins[Place::of(change.after())] = {origin, ++step};
                  if (!change.has_after() && heaps.at(origin.file).is_wanted)
                    effect.deleted.push_back(origin);
                }
              });
  for (const auto& [place, origin] : origins) {
    if (heaps.at(origin.place.file).is_wanted) effect.updated.emplace_back(origin.place, place);
  }
  std::ranges::sort(effect.updated, std::greater(),
                    [&](const auto& move) { return origins.at(move.second).step; });
  return effect;
}

// Rows that the transaction itself inserted are not visible before it, and so are left out.
std::map<Place, Row> read_rows(const Connection& connection, const UndoScript& script,
                               const Heaps& heaps, std::span<const Place> places) {
  std::map<uint32_t, std::map<std::string, Place>> by_file;
  for (const Place& place : places) by_file[place.file].emplace(place.ctid(), place);
  std::map<Place, Row> rows;
  for (const auto& [file, wanted] : by_file) {
    const auto quote = [](std::string* out, const auto& each) { *out += '"' + each.first + '"'; };
    for (Row& row :
         connection.query(fmt::format("SELECT {}, ctid FROM ONLY {} WHERE ctid = ANY ($1::tid[])",
                                      script.column_list(), heaps.at(file).name),
                          {'{' + absl::StrJoin(wanted, ",", quote) + '}'})) {
      const Place place = wanted.at(row.back().value());
      row.pop_back();
      rows.emplace(place, std::move(row));
    }
  }
  return rows;
}

size_t print_updates(const Connection& before, const Connection& after, const UndoScript& script,
                     const Heaps& heaps, const NetEffect& effect) {
  size_t count = 0;
  for (size_t first = 0; first < effect.updated.size(); first += kRowsPerBatch) {
    std::vector<Place> from;
    std::vector<Place> to;
    for (size_t i = first; i < std::min(first + kRowsPerBatch, effect.updated.size()); ++i) {
      from.push_back(effect.updated[i].first);
      to.push_back(effect.updated[i].second);
    }
    const auto old_rows = read_rows(before, script, heaps, from);
    const auto new_rows = read_rows(after, script, heaps, to);
    for (size_t i = 0; i < from.size(); ++i) {
      if (!old_rows.contains(from[i])) continue;
      ensure(new_rows.contains(to[i]), "an updated row is there after its commit");
      const std::string statement = script.revert_update(old_rows.at(from[i]), new_rows.at(to[i]));
      count += statement.empty() ? 0 : 1;
      fmt::print("{}", statement);
    }
  }
  return count;
}

// `after` is needed only if the transaction may itself have used the keys again.
size_t print_inserts(const Connection& before, const std::optional<Connection>& after,
                     const UndoScript& script, const Heaps& heaps, std::span<const Place> deleted) {
  size_t count = 0;
  const auto print = [&](const std::vector<Row>& rows) {
    count += rows.size();
    if (after) fmt::print("{}", script.revert_replacements(rows, *after));
    fmt::print("{}", script.reinsert(rows));
    return !rows.empty();
  };
  for (size_t first = 0; first < deleted.size(); first += kRowsPerBatch) {
    std::vector<Row> rows;
    for (auto& [place, row] :
         read_rows(before, script, heaps,
                   deleted.subspan(first, std::min(kRowsPerBatch, deleted.size() - first)))) {
      rows.push_back(std::move(row));
    }
    print(rows);
  }
  for (const auto& [file, heap] : heaps) {
    if (!heap.truncated) continue;
    before.query(fmt::format("BEGIN; DECLARE lost CURSOR FOR SELECT {} FROM ONLY {}",
                             script.column_list(), heap.name));
    while (print(before.query(fmt::format("FETCH {} FROM lost", kRowsPerBatch)))) {
    }
    before.query("COMMIT");
  }
  return count;
}

}  // namespace

void undo(const BranchRef& ref, uint32_t xid, const std::string& table) {
  const Client client;
  const v1::Commit commit = find_commit(client, ref, xid);
  if (commit.database().empty())
    throw Error(Code::kNotFound, "transaction {} changed no table", xid);
  const PastServer past(client, ref, BeforeXid{xid});
  const Connection before(past.server(), commit.database());
  const std::string oid = find_table(before, commit, table);
  const UndoScript script(
      before, before.value("SELECT coalesce(pg_partition_root($1::oid)::oid, $1::oid)", {oid}));
  const Heaps heaps = find_heaps(before, ref, commit, oid);
  const NetEffect effect = net_effect(client, ref, xid, heaps);

  fmt::print("-- Undoes transaction {} on {}. Run it in database {}.\n", xid,
             printable(script.table()), printable(before.quote_name(commit.database())));
  for (const std::string& warning : script.warnings()) {
    fmt::print("-- {}\n", printable(warning));
    fmt::print(stderr, "{}\n", printable(warning));
  }
  std::optional<PastServer> later;
  std::optional<Connection> after;
  if (!effect.updated.empty() ||
      std::ranges::any_of(heaps, [](const auto& each) { return each.second.has_inserts; })) {
    after.emplace(later.emplace(client, ref, Lsn{commit.lsn()}).server(), commit.database());
    UndoScript::prepare_session(*after);
  }
  fmt::print("{}", script.preamble());
  const size_t updated = after ? print_updates(before, *after, script, heaps, effect) : 0;
  const size_t deleted = print_inserts(before, after, script, heaps, effect.deleted);
  fmt::print("COMMIT;\n");
  fmt::print(stderr,
             "This puts back {} deleted and {} updated rows. Nothing has been changed yet.\n",
             deleted, updated);
}

}  // namespace varve::cli
