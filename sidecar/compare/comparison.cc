#include "sidecar/compare/comparison.h"

#include "sidecar/compute/installation.h"
#include "sidecar/compute/past_server.h"

namespace varve::compare {
namespace {

// Each side is mostly a wait for its own server.
template <typename First, typename Second>
void do_both(First first, Second second) {
  auto other = std::async(std::launch::async, second);
  first();
  other.get();
}

bool changes_only_rows(const v1::Commit& commit) {
  return commit.ddl().empty() && std::ranges::none_of(commit.tables(), [](const auto& each) {
           return each.truncated() || each.dropped() || each.rewritten();
         });
}

// Rows look the same from one commit to the next, and the earlier the moment, the less of the
// transaction's own WAL is replayed and redone. Sequences do not, and DDL may need theirs. An LSN
// inside the commit's record means the end of the one before.
Lsn moment_before(const v1::Commit& commit) {
  return {changes_only_rows(commit) ? commit.preceding_lsn() : commit.lsn() - 1};
}

}  // namespace

Side::Side(const Client& client, const Moment& moment, bool is_exact)
    : client_(client),
      branch_(client, moment.ref, moment.point.value_or(HeadPoint{}), is_exact),
      bindir_(compute::bindir_for(client, moment.ref)) {}

void Side::start() const {
  if (server_.valid()) return;
  server_ = std::async(std::launch::async, [this] {
    std::vector<std::string> settings = compute::past_settings();
    settings.emplace_back("varve.cache_size=16MB");  // It reads most pages once.
    compute::start_server(client_, branch_.ref(), {.settings = settings});
    compute::RunningServer server = compute::require_server(branch_.ref());
    compute::roll_back_prepared(server);
    return server;
  });
}

const compute::RunningServer& Side::server() const {
  start();
  return server_.get();
}

std::map<std::string, uint32_t> Side::databases() const {
  std::map<std::string, uint32_t> all;
  for (const auto& row :
       compute::Connection(server()).query("SELECT datname, oid FROM pg_catalog.pg_database "
                                           "WHERE datallowconn AND datconnlimit <> -2"))
    all[row[0].value()] = std::stoul(row[1].value());
  return all;
}

MomentPair::MomentPair(const Client& client, const Moment& from, const Moment& to) {
  make_sides(client, from, to, false);
  if (from.ref.tenant != to.ref.tenant) return;
  auto request = request_for<v1::ListChangedBlocksRequest>(from.ref);
  proto::set_branch(*request.mutable_other(), to.ref);
  request.set_lsn(from_->lsn().value);
  request.set_other_lsn(to_->lsn().value);
  client.read(&Client::Stub::ListChangedBlocks, request, [&](const v1::ChangedBlocks& message) {
    if (message.has_file()) return note(message);
    is_one_history_ = message.fork_lsn() == std::min(request.lsn(), request.other_lsn());
    knows_changes_ = !message.unknown();
  });
}

MomentPair::MomentPair(const Client& client, const BranchRef& ref, const v1::Commit& commit)
    : is_one_history_(true), knows_changes_(!commit.partial()) {
  for (const v1::ChangedBlocks& each : commit.blocks()) note(each);
  only_brings_back_rows_ = knows_changes_ && changes_only_rows(commit) &&
                           std::ranges::none_of(changed_, [](const auto& each) {
                             return !each.second || each.second->removed_rows.empty();
                           });
  make_sides(client, {ref, Lsn{commit.lsn()}}, {ref, moment_before(commit)}, true);
}

void MomentPair::make_sides(const Client& client, const Moment& from, const Moment& to,
                            bool is_exact) {
  do_both([&] { from_ = std::make_unique<Side>(client, from, is_exact); },
          [&] { to_ = std::make_unique<Side>(client, to, is_exact); });
  to_->start();
  if (!only_brings_back_rows_) from_->start();
}

void MomentPair::note(const v1::ChangedBlocks& message) {
  auto& blocks = changed_[{message.file().database(), message.file().relation()}];
  if (message.whole()) return;
  if (!blocks) blocks.emplace();
  blocks->runs.insert(blocks->runs.end(), message.runs().begin(), message.runs().end());
  blocks->removed_rows += message.removed_rows();
}

bool MomentPair::may_differ(uint32_t database) const {
  const auto next = changed_.lower_bound({database, 0});
  return !knows_changes_ || (next != changed_.end() && next->first.first == database);
}

const ChangedBlocks* MomentPair::changed_blocks(uint32_t database, uint32_t file) const {
  static const ChangedBlocks none;
  if (!knows_changes_) return nullptr;
  const auto found = changed_.find({database, file});
  if (found == changed_.end()) return &none;
  return found->second ? &*found->second : nullptr;
}

Comparison::Comparison(const MomentPair& moments, const std::string& database,
                       Snapshot::Encoding encoding)
    : moments_(moments) {
  const auto take = [&](const Side& side) {
    return std::make_shared<Snapshot>(side.server(), database, side.bindir(), encoding);
  };
  knows_changes_ = moments.knows_changes();
  if (moments.only_brings_back_rows()) {
    // None of the first side's rows is read, so it is needed only for catalogs that differ.
    from_ = to_ = take(moments.to());
    if (!changed_catalogs().empty()) from_ = take(moments.from());
  } else {
    do_both([&] { from_ = take(moments.from()); }, [&] { to_ = take(moments.to()); });
  }
  const bool is_same_database = from_->database_oid() == to_->database_oid();
  knows_changes_ &= is_same_database;
  pairs_ = pair_tables(*from_, *to_, moments.is_one_history() && is_same_database);
  may_differ_in_schema_ =
      !knows_changes_ || std::ranges::any_of(changed_catalogs(), [](const std::string& name) {
        return name != "pg_statistic" && name != "pg_statistic_ext_data";
      });
  if (may_differ_in_schema_) do_both([&] { from_->schema(); }, [&] { to_->schema(); });
}

std::set<std::string> Comparison::changed_catalogs() const {
  std::set<std::string> changed;
  for (const Snapshot* side : {from_.get(), to_.get()}) {
    for (const auto& [file, name] : side->catalogs()) {
      for (const uint32_t database : {0U, side->database_oid()}) {
        const ChangedBlocks* blocks = moments_.changed_blocks(database, file);
        if (knows_changes_ && (blocks == nullptr || !blocks->empty())) changed.insert(name);
      }
    }
  }
  return changed;
}

std::vector<std::string> Comparison::other_changes() const {
  static const std::map<std::string, std::string> nouns{
      {"pg_auth_members", "memberships of roles"},
      {"pg_authid", "roles"},
      {"pg_database", "databases"},
      {"pg_db_role_setting", "settings of roles or databases"},
      {"pg_largeobject", "large objects"},
      {"pg_largeobject_metadata", "large objects"},
      {"pg_parameter_acl", "grants on settings"},
      {"pg_subscription", "subscriptions"},
      {"pg_tablespace", "tablespaces"}};
  std::set<std::string> found;
  for (const std::string& catalog : changed_catalogs()) {
    if (nouns.contains(catalog)) found.insert(nouns.at(catalog));
  }
  constexpr const char* kVersions = "SELECT extname, extversion FROM pg_extension";
  const auto earlier = from_->session().query(kVersions);
  for (const auto& later : to_->session().query(kVersions)) {
    const auto is_other = [&](const auto& row) { return row[0] == later[0] && row[1] != later[1]; };
    if (std::ranges::any_of(earlier, is_other))
      found.insert("the version of extension " + later[0].value());
  }
  return {found.begin(), found.end()};
}

const ChangedBlocks* Comparison::changed_blocks(const TablePair& pair) const {
  // A row that nobody has written must read the same on both sides.
  const auto reads_alike = [&](const ColumnPair& each) {
    if (each.to == nullptr || each.to->is_generated) return true;
    if (each.from == nullptr) return each.to->number > pair.from->column_count;
    return each.keeps_values() && each.from->number == each.to->number &&
           each.from->missing_value == each.to->missing_value;
  };
  if (!knows_changes_ || !pair.has_both() || pair.from->file != pair.to->file ||
      !std::ranges::all_of(pair.columns, reads_alike))
    return nullptr;
  return moments_.changed_blocks(to_->database_oid(), pair.to->file);
}

}  // namespace varve::compare
