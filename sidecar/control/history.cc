// The operations that search a branch's history.
#include "common/spelling.h"
#include "proto/convert.h"
#include "sidecar/control/operations.h"
#include "sidecar/history/commits.h"
#include "sidecar/history/sequences.h"
#include "sidecar/history/system_tables.h"
#include "sidecar/history/table_filter.h"

namespace varve::control {
namespace {

constexpr int kItemsPerMessage = 256;
constexpr uint64_t kMostNewestCommits = 10'000;

void set_commit(v1::Commit& message, const history::Commit& commit) {
  message.set_time_us(to_us(commit.time));
  message.set_lsn(commit.lsn.value);
  message.set_xid(commit.xid);
  message.set_database(commit.database);
  message.set_partial(commit.partial);
  message.set_preceding_lsn(commit.preceding.value);
  for (const std::string& deed : commit.ddl) message.add_ddl(deed);
  for (const history::TableChange& change : commit.tables) {
    v1::TableChange& table = *message.add_tables();
    table.set_schema(change.schema);
    table.set_name(change.name);
    table.set_inserted(change.inserted);
    table.set_updated(change.updated);
    table.set_deleted(change.deleted);
    table.set_truncated(change.truncated);
    table.set_dropped(change.dropped);
    table.set_rewritten(change.rewritten);
    table.set_has_moves(change.has_moves);
    table.set_may_have_new_keys(change.may_have_new_keys);
    for (const std::string& column : change.dropped_columns) table.add_dropped_columns(column);
  }
}

void check_kinds(const v1::ListCommitsRequest& request) {
  const std::vector<std::string> known{"ddl", "insert", "update", "delete", "truncate"};
  for (const std::string& kind : request.kinds()) {
    if (std::ranges::count(known, kind) == 0)
      throw Error(Code::kInvalid, "\"{}\" is no kind of change", kind)
          .with_hint(spelling_hint(kind, known));
  }
}

// Rows and kinds count only in the tables that the filter passes.
bool is_wanted(const v1::ListCommitsRequest& request, const history::TableFilter& filter,
               const history::Commit& commit) {
  std::map<std::string, uint64_t> done{{"ddl", commit.ddl.size()}};
  for (const history::TableChange& change : commit.tables) {
    if (!filter.passes(change)) continue;
    done["ddl"] += change.rewritten ? 1 : 0;
    done["truncate"] += change.truncated ? 1 : 0;
    done["insert"] += change.inserted;
    done["update"] += change.updated;
    done["delete"] += change.deleted;
  }
  const auto did = [&](const std::string& kind) { return done[kind] > 0; };
  return filter.passes(commit) &&
         (request.database().empty() || request.database() == commit.database) &&
         (request.kinds().empty() || std::ranges::any_of(request.kinds(), did)) &&
         done["insert"] + done["update"] + done["delete"] >= request.min_rows() &&
         !(request.skip_empty() && commit.tables.empty() && commit.ddl.empty());
}

void require_database(const branch::History& history, const std::string& name, Lsn since) {
  std::vector<std::string> names;
  for (const Lsn lsn : {history.branch().head(), since}) {
    history.branch().read_at(lsn, false, history.cancelled(), [&](Lsn at) {
      for (const auto& row : history::read_databases(history.branch(), at))
        names.push_back(row.name);
    });
    if (std::ranges::count(names, name) > 0) return;
  }
  throw Error(Code::kNotFound, "{} has no database \"{}\"", history.branch().name(), name)
      .with_hint(spelling_hint(name, names));
}

std::set<RelationId> files_at(const Target& branch, Lsn lsn) {
  std::set<RelationId> files;
  branch->read_at(lsn, false, branch.caller().cancelled(), [&](Lsn at) {
    for (const ForkId& file : branch->relations().list(at)) files.insert(file.relation);
  });
  return files;
}

void send_blocks(const RelationId& file, const history::FileChanges& changes, bool with_rows,
                 const Sink<v1::ChangedBlocks>& send) {
  v1::ChangedBlocks message;
  proto::set_fork(*message.mutable_file(), {file});
  const auto make_room = [&] {
    if (message.runs_size() * sizeof(uint32_t) + message.removed_rows().size() < proto::kChunkBytes)
      return;
    send(message);
    message.clear_runs();
    message.clear_removed_rows();
  };
  for (const auto& [first, last] : changes.blocks().runs()) {
    make_room();
    message.add_runs(first);
    message.add_runs(last);
  }
  for (const auto& [block, rows] : changes.removed_rows()) {
    make_room();
    if (with_rows) append(*message.mutable_removed_rows(), rows);
  }
  send(message);
}

void add_blocks(v1::Commit& message, const history::Commit& commit) {
  for (const auto& [file, changes] : commit.changes) {
    send_blocks(file, changes, true,
                [&](const v1::ChangedBlocks& blocks) { *message.add_blocks() = blocks; });
  }
}

void set_row(v1::RowChange::Row& message, const history::RowPlace& place) {
  message.set_relation(place.relation);
  message.set_block(place.row.block);
  message.set_offset(place.row.offset);
}

}  // namespace

v1::ResolvePointResponse resolve_point(const Caller& caller,
                                       const v1::ResolvePointRequest& request) {
  v1::ResolvePointResponse response;
  const Target branch(caller, request.branch());
  response.set_lsn(
      branch::fork_at(*branch, proto::get_point(request.point()), caller.cancelled()).end.value);
  return response;
}

void list_commits(const Caller& caller, const v1::ListCommitsRequest& request,
                  const Sink<v1::ListCommitsResponse>& send) {
  const Target branch(caller, request.branch());
  const branch::History history(*branch, caller.cancelled());
  Point point = proto::get_point(request.since());
  // "Since an hour ago" is no mistake on a branch that is younger than that.
  if (const auto* time = std::get_if<Time>(&point);
      !request.has_since() || (time != nullptr && *time < branch->horizon().time)) {
    point = history.horizon();
  }
  v1::ListCommitsResponse response;
  uint64_t count = 0;
  const Lsn since = history.resolve(point).end;
  const history::TableFilter filter(request.table());
  check_kinds(request);
  Point last = proto::get_point(request.until());
  if (const auto* time = std::get_if<Time>(&last); time != nullptr && *time > now())
    last = HeadPoint{};
  const Lsn until = history.resolve(last).end;
  const auto wants = [&](const history::Commit& each) { return is_wanted(request, filter, each); };
  const auto pass = [&](const history::Commit& commit) {
    if (!wants(commit)) return true;
    if (response.commits_size() == kItemsPerMessage) send(std::exchange(response, {}));
    set_commit(*response.add_commits(), commit);
    if (request.with_blocks()) add_blocks(*response.mutable_commits()->rbegin(), commit);
    return ++count != request.limit();
  };
  if (request.newest_first()) {
    if (request.limit() == 0 || request.limit() > kMostNewestCommits)
      throw Error(Code::kInvalid, "newest_first needs a limit of at most {}", kMostNewestCommits);
    std::ranges::for_each(history::find_last_commits(history, since, until, request.limit(), wants),
                          pass);
  } else {
    (request.limit() == 0 ? history::list_commits : history::list_first_commits)(history, since,
                                                                                 until, pass);
  }
  if (count == 0 && !request.database().empty())
    require_database(history, request.database(), since);
  if (count == 0) filter.require_table(history, since);
  send(response);
}

void list_row_changes(const Caller& caller, const v1::ListRowChangesRequest& request,
                      const Sink<v1::ListRowChangesResponse>& send) {
  const Target branch(caller, request.branch());
  v1::ListRowChangesResponse response;
  history::list_row_changes(branch::History(*branch, caller.cancelled()), request.xid(),
                            {request.relations().begin(), request.relations().end()},
                            [&](history::RowPlace before, std::optional<history::RowPlace> after) {
                              if (response.changes_size() == kItemsPerMessage)
                                send(std::exchange(response, {}));
                              v1::RowChange& change = *response.add_changes();
                              set_row(*change.mutable_before(), before);
                              if (after) set_row(*change.mutable_after(), *after);
                            });
  send(response);
}

v1::SequenceRange get_sequence_range(const Caller& caller,
                                     const v1::GetSequenceRangeRequest& request) {
  const Target branch(caller, request.branch());
  v1::SequenceRange range;
  history::list_sequence_values(branch::History(*branch, caller.cancelled()), request.xid(),
                                request.database(), request.relation(), [&](int64_t value) {
                                  if (!range.has_moved() || value < range.least())
                                    range.set_least(value);
                                  if (!range.has_moved() || value > range.greatest())
                                    range.set_greatest(value);
                                  range.set_has_moved(true);
                                });
  return range;
}

void list_changed_blocks(const Caller& caller, const v1::ListChangedBlocksRequest& request,
                         const Sink<v1::ChangedBlocks>& send) {
  const Target one(caller, request.branch());
  const Target other(caller, request.other());
  if (&one.tenant() != &other.tenant())
    throw Error(Code::kInvalid, "the branches are of two tenants");
  const branch::History one_history(*one, caller.cancelled());
  const branch::History other_history(*other, caller.cancelled());
  const Lsn one_lsn = one_history.resolve(Lsn{request.lsn()}).end;
  const Lsn other_lsn = other_history.resolve(Lsn{request.other_lsn()}).end;
  const Lsn fork = one.tenant().catalog().fork_of(one->id(), one_lsn, other->id(), other_lsn);

  history::ChangesByFile changed;
  v1::ChangedBlocks message;
  message.set_fork_lsn(fork.value);
  message.set_unknown(!history::add_changed_blocks(one_history, fork, one_lsn, changed) ||
                      !history::add_changed_blocks(other_history, fork, other_lsn, changed));
  send(message);
  if (message.unknown()) return;
  // Two branches give out the same numbers, and a rewrite logs no rows.
  std::set<RelationId> newer = files_at(one, one_lsn);
  newer.merge(files_at(other, other_lsn));
  for (const RelationId& file : files_at(one, fork)) newer.erase(file);
  for (const RelationId& file : newer) {
    v1::ChangedBlocks whole;
    proto::set_fork(*whole.mutable_file(), {file});
    whole.set_whole(true);
    send(whole);
  }
  for (const auto& [file, changes] : changed) {
    if (!newer.contains(file))
      send_blocks(file, changes, fork == std::min(one_lsn, other_lsn), send);
  }
}

}  // namespace varve::control
