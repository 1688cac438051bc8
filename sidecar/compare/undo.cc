// What a transaction did is the difference between the moments just after and just before its
// commit. To undo it is to apply that difference to the head.
#include "sidecar/compare/undo.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>

#include "common/text.h"
#include "sidecar/compare/migration.h"
#include "sidecar/compare/scope.h"
#include "sidecar/compute/installation.h"

namespace varve::compare {
namespace {

// Newest first.
std::vector<v1::Commit> find_commits(const Client& client, const BranchRef& ref,
                                     const std::vector<uint64_t>& xids) {
  std::map<uint64_t, v1::Commit, std::greater<>> by_lsn;
  for (const uint64_t xid : xids) {
    auto request = request_for<v1::ListCommitsRequest>(ref);
    proto::set_point(*request.mutable_since(), BeforeXid{static_cast<uint32_t>(xid)});
    request.set_limit(1);
    request.set_with_blocks(true);
    client.list_commits(request, [&](const v1::Commit& commit) { by_lsn[commit.lsn()] = commit; });
  }
  std::vector<v1::Commit> commits;
  for (const auto& [lsn, commit] : by_lsn) {
    if (commit.database().empty())
      throw Error(Code::kNotFound, "transaction {} changed no table that has a history",
                  commit.xid());
    commits.push_back(commit);
    if (commit.database() == commits[0].database()) continue;
    throw Error(Code::kInvalid, "transactions {} and {} are of two databases", commit.xid(),
                commits[0].xid());
  }
  return commits;
}

const Table* successor_in(const Snapshot& head, const Comparison& comparison, const Table* table) {
  if (table == nullptr) return nullptr;
  if (const Table* same = head.table(table->oid)) return same;
  // An earlier undo may have made it anew.
  const Table* namesake = head.table(table->key());
  return namesake != nullptr && comparison.from().table(namesake->oid) == nullptr ? namesake
                                                                                  : nullptr;
}

RowUpdates updates_of(const v1::Commit& commit, const Table& table) {
  for (const v1::TableChange& each : commit.tables()) {
    if (each.schema() == table.schema && each.name() == table.name)
      return {each.updated(), each.has_moves(), each.may_have_new_keys()};
  }
  return {};
}

class Undoer {
 public:
  Undoer(const Client& client, const BranchRef& ref, const UndoOptions& options,
         const std::optional<compute::RunningServer>& live)
      : client_(client),
        ref_(ref),
        options_(options),
        commits_(find_commits(client, ref, options.xids)),
        bindir_(compute::bindir_for(client, ref)),
        head_(live) {
    // Each step must see what the last one did.
    if (commits_.size() > 1) head_.reset();
    if (!head_) copy_.emplace(client, Moment{ref}, true).start();
  }

  // Rehearses each transaction's part but the last, which may stream its rows if it is run just
  // once.
  void write(bool runs_once) {
    for (const v1::Commit& commit : commits_) {
      if (script_) rehearse();
      write_step(commit, runs_once && &commit == &commits_.back());
    }
    if (!changes_anything_) {
      throw Error(Code::kNotFound, "there is nothing to undo{}",
                  options_.table.empty() ? "" : " in " + options_.table)
          .with_hint(absl::StrJoin(remarks_, " "));
    }
  }

  void rehearse() {
    const std::string url = compute::own_session_url(head(), database());
    remarks_.push_back(explained([&] { return script_->rehearse(bindir_ / "psql", url); }));
  }

  void run(const std::string& server) {
    std::erase_if(remarks_, [](const std::string& each) { return each.starts_with("WARNING"); });
    remarks_.push_back(explained([&] { return script_->run(bindir_ / "psql", server); }));
  }

  void report() {
    client_.notice("This puts back {} deleted and {} updated rows, and removes {} inserted ones.",
                   counts_.added, counts_.changed + counts_.filled, counts_.removed);
    for (const std::string& remark : remarks_) client_.notice("{}", in_utf8(remark));
  }

  Script& script() { return *script_; }
  const std::string& database() const { return commits_[0].database(); }

 private:
  // Names and values are in the database's encoding.
  std::string in_utf8(const std::string& text) {
    if (std::ranges::all_of(text, absl::ascii_isascii)) return text;
    try {
      const compute::Connection session(head(), database());
      session.query("SET client_encoding = UTF8");
      return session.value(
          "SELECT pg_catalog.convert_from(pg_catalog.decode($1, 'hex'), "
          "pg_catalog.current_setting('server_encoding'))",
          {absl::BytesToHexString(text)});
    } catch (const Error&) {
      return text;
    }
  }

  std::string explained(const std::function<std::string()>& work) {
    try {
      return work();
    } catch (const Error& error) {
      throw Error(error.code(), "nothing is undone: {}", in_utf8(error.what()));
    }
  }

  const compute::RunningServer& head() const { return head_ ? *head_ : copy_->server(); }

  void check_table(const v1::Commit& commit, const Comparison& comparison,
                   const Scope& scope) const {
    const std::vector<const TablePair*>& named = scope.named();
    if (named.empty()) {
      throw Error(Code::kNotFound, "database \"{}\" had no table \"{}\" at transaction {}",
                  database(), options_.table, commit.xid());
    }
    const auto is_written = [&](const TablePair* pair) {
      const ChangedBlocks* blocks = comparison.changed_blocks(*pair);
      return blocks == nullptr || !blocks->empty();
    };
    if (std::ranges::count_if(named, is_written) > 1 &&
        named[0]->either().schema != named[1]->either().schema)
      throw Error(Code::kInvalid, "more than one schema has a table \"{}\": name the schema too",
                  options_.table);
    for (const TablePair* each : named) {
      if (named.size() == 1 && !each->either().is_logged)
        throw Error(Code::kRefused, "{} is unlogged, and has no history", each->either().title());
      if (!each->either().parents.empty()) refuse_moves(commit, comparison, scope);
    }
  }

  // To put such a row back on one side alone would double it, or lose it.
  void refuse_moves(const v1::Commit& commit, const Comparison& comparison,
                    const Scope& scope) const {
    auto request = request_for<v1::ListRowChangesRequest>(ref_);
    request.set_xid(commit.xid());
    std::set<uint32_t> inside;
    for (const TablePair& pair : comparison.pairs()) {
      if (pair.either().parents.empty()) continue;
      request.add_relations(pair.either().file);
      if (scope.has(pair)) inside.insert(pair.either().file);
    }
    bool crosses = false;
    client_.read(&Client::Stub::ListRowChanges, request,
                 [&](const v1::ListRowChangesResponse& response) {
                   for (const v1::RowChange& each : response.changes())
                     crosses |= each.has_after() && inside.contains(each.before().relation()) !=
                                                        inside.contains(each.after().relation());
                 });
    if (!crosses) return;
    throw Error(Code::kRefused, "transaction {} moved rows between {} and other partitions",
                commit.xid(), options_.table)
        .with_hint("Name the partitioned table.");
  }

  void note_what_is_left(const v1::Commit& commit, const Comparison& comparison,
                         const Scope& scope) {
    std::vector<std::string> left = comparison.other_changes();
    if (!left.empty() && options_.table.empty() && options_.on_conflict != OnConflict::kSkip) {
      throw Error(Code::kRefused, "transaction {} changed {}, which cannot be undone", commit.xid(),
                  absl::StrJoin(left, " and "))
          .with_hint("--on-conflict skip undoes the rest.");
    }
    for (const v1::TableChange& each : commit.tables()) {
      const auto is_it = [&](const TablePair& pair) {
        return pair.either().key() == key_of("TABLE", each.schema(), each.name());
      };
      const auto pair = std::ranges::find_if(comparison.pairs(), is_it);
      if (pair != comparison.pairs().end() && !scope.has(*pair))
        left.push_back(pair->either().title());
    }
    if (left.empty()) return;
    remarks_.push_back(printable(fmt::format("It leaves what transaction {} did to {}.",
                                             commit.xid(), absl::StrJoin(left, ", "))));
  }

  SchemaScript plan_ddl(const Comparison& comparison, const Scope& scope, const Snapshot& now) {
    if (!comparison.may_differ_in_schema()) return {};
    const Schema wanted = with_changes(now.schema(), comparison, scope);
    std::vector<std::string> titles;
    for (const auto& [one, other] :
         {std::pair(&wanted, &now.schema()), std::pair(&now.schema(), &wanted)}) {
      for (const Object& each : one->objects()) {
        const Object* same = other->find(each.key);
        if (one == &wanted ? !are_same(&each, same) : same == nullptr)
          titles.push_back((one == &wanted ? "puts back " : "drops ") + each.title());
      }
    }
    if (!titles.empty())
      remarks_.push_back(printable(fmt::format("It {}.", absl::StrJoin(titles, ", "))));
    return {now.schema(), wanted, now, changeable_tables(now.schema(), comparison, scope)};
  }

  void write_step(const v1::Commit& commit, bool may_stream) {
    comparison_.reset();
    const Comparison& comparison = comparison_.emplace(moments_.emplace(client_, ref_, commit),
                                                       database(), Snapshot::Encoding::kOwn);
    const Scope scope(comparison, options_.table);
    if (!options_.table.empty()) check_table(commit, comparison, scope);
    note_what_is_left(commit, comparison, scope);

    const Snapshot now(head(), database(), bindir_, Snapshot::Encoding::kOwn);
    const SchemaScript ddl = plan_ddl(comparison, scope, now);
    Migration migration{comparison, now, ddl, {}, options_.on_conflict, true, may_stream};
    migration.range_of_sequence = [&](uint32_t file) {
      auto request = request_for<v1::GetSequenceRangeRequest>(ref_);
      request.set_xid(commit.xid());
      request.set_database(comparison.to().database_oid());
      request.set_relation(file);
      return client_.call(&Client::Stub::GetSequenceRange, request);
    };
    for (const TablePair& pair : comparison.pairs()) {
      if (scope.has(pair) || (pair.to != nullptr && ddl.makes(pair.to->key())))
        migration.jobs.push_back(
            {&pair, successor_in(now, comparison, pair.from), updates_of(commit, pair.either())});
    }
    if (!script_) script_.emplace(now, "Made by varve undo. Run it with psql.");
    script_->add("\n-- Undoes transaction {}.\n", commit.xid());
    const MigrationOutcome outcome = write_migration(*script_, migration);
    counts_.add(outcome.counts);
    for (const std::string& remark : outcome.remarks) remarks_.push_back(printable(remark));
    changes_anything_ |=
        outcome.counts.any() || outcome.changes_views_or_sequences || !ddl.is_empty();
  }

  const Client& client_;
  const BranchRef& ref_;
  const UndoOptions& options_;
  std::vector<v1::Commit> commits_;
  fs::path bindir_;
  std::optional<compute::RunningServer> head_;
  std::optional<Side> copy_;           // Of the head, unless the real one will do.
  std::optional<MomentPair> moments_;  // Of the last step.
  std::optional<Comparison> comparison_;
  std::optional<Script> script_;
  RowCounts counts_;
  bool changes_anything_ = false;
  std::vector<std::string> remarks_;
};

}  // namespace

void write_undo_script(const Client& client, const BranchRef& ref, const UndoOptions& options,
                       std::ostream& out) {
  Undoer undoer(client, ref, options, std::nullopt);
  undoer.write(false);
  undoer.rehearse();
  undoer.script().print(out);
  undoer.report();
  client.notice(
      "Nothing has been changed yet. Add --apply, or run the script with psql in database {}.",
      printable(identifier(undoer.database())));
}

void apply_undo(const Client& client, const BranchRef& ref, const UndoOptions& options,
                const std::optional<compute::RunningServer>& server, const std::string& conninfo) {
  Undoer undoer(client, ref, options, server);
  undoer.write(true);
  undoer.run(server ? compute::own_session_url(*server, undoer.database()) : conninfo);
  undoer.report();
  client.notice("Done.");
}

}  // namespace varve::compare
