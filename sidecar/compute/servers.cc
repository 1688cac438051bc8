#include "sidecar/compute/servers.h"

#include <thread>

#include "common/claim_file.h"
#include "sidecar/compute/connection.h"
#include "sidecar/compute/launch.h"

namespace varve::compute {

Use find_use(const RunningServer& server) {
  constexpr const char* kQuery = R"(
    SET application_name = 'varve idle check'; SET search_path = pg_catalog;
    SELECT bool_or(backend_type IN ('client backend', 'walsender') AND usesysid IS NOT NULL AND
                   (application_name <> 'varve idle check' OR backend_xid IS NOT NULL)),
           bool_or(backend_type ~ '^(autovacuum|logical replication) .*worker' OR
                   backend_xid IS NOT NULL) OR EXISTS (SELECT FROM pg_prepared_xacts)
    FROM pg_stat_activity)";
  try {
    const Connection::Row found = Connection(server, std::chrono::seconds(5)).query(kQuery).at(0);
    if (found[0] == "t") return Use::kClients;
    return found[1] == "t" ? Use::kBackground : Use::kNone;
  } catch (const Error&) {
    return Use::kClients;
  }
}

Use await_no_clients(const RunningServer& server) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    const Use use = find_use(server);
    if (use != Use::kClients || std::chrono::steady_clock::now() > deadline) return use;
  }
}

void roll_back_prepared(const RunningServer& server) {
  for (const auto& row :
       Connection(server).query("SELECT database, gid FROM pg_catalog.pg_prepared_xacts")) {
    const Connection connection(server, row.at(0).value_or(""));
    connection.query("ROLLBACK PREPARED " + connection.quote_value(row.at(1)));
  }
}

bool refresh_skeleton(const Client& client, const BranchRef& ref, std::chrono::seconds patience) {
  const uint64_t head = client.describe(ref).head_lsn();
  const Connection connection(require_server(ref), patience);
  connection.query("CHECKPOINT");
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (client.describe(ref).skeleton_lsn() < head) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return true;
}

Stop stop_branch(const BranchRef& ref, const std::string& pgdata, bool replica, bool immediate) {
  auto directory = replica || !pgdata.empty() ? ComputeDirectory::of_replica(ref, pgdata)
                                              : ComputeDirectory::last_used(ref);
  if (!directory && ComputeDirectory::managed(ref).is_plain())
    directory = ComputeDirectory::managed(ref);
  if (!directory) return Stop::kNoDirectory;
  if (!directory->server()) return Stop::kNotRunning;
  const bool was_ours =
      directory->is_plain() && fs::exists(directory->path() / kComputeSettingsFile);
  if (!was_ours) directory->require_branch(ref);
  stop_server(*directory, immediate);
  return Stop::kStopped;
}

RunningServer require_server(const BranchRef& ref, bool replica) {
  if (const auto server = replica ? ComputeDirectory::of_replica(ref).server() : find_server(ref))
    return *server;
  throw Error(Code::kNotFound, "no {} is running for {}", replica ? "replica" : "server",
              ref.text())
      .with_hint(fmt::format("Start one with \"varve start {}{}\".", ref.text(),
                             replica ? " --replica" : ""));
}

std::vector<BranchRef> running_branches(const Client& client, const std::string& tenant) {
  std::vector<BranchRef> running;
  for (const v1::BranchInfo& branch : client.branches(tenant)) {
    if (const BranchRef ref{tenant, branch.name()}; find_server(ref)) running.push_back(ref);
  }
  return running;
}

void remove_computes(const BranchRef& ref) {
  auto directories = ComputeDirectory::all_used(ref, true);
  directories.push_back(ComputeDirectory::managed(ref));
  directories.push_back(ComputeDirectory::of_replica(ref));
  for (const ComputeDirectory& directory : directories) {
    if (directory.has_left(ref)) continue;
    stop_server(directory, true);
    std::error_code ignored;  // It may be a mount point, which is left empty.
    fs::remove_all(directory.path(), ignored);
  }
}

void forget_branch(const BranchRef& ref) {
  remove_computes(ref);
  if (!ComputeDirectory::managed(ref).has_left(ref)) fs::remove_all(branch_folder(ref));
}

}  // namespace varve::compute
