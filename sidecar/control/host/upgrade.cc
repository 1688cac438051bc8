// A major upgrade: an export, pg_upgrade, and an import as a new tenant. The old branch takes no
// writes from the first step on, and is otherwise left as it is.
#include <absl/strings/str_split.h>

#include "common/data_directory.h"
#include "common/home.h"
#include "common/settings.h"
#include "common/skeleton_copier.h"
#include "sidecar/compute/connection.h"
#include "sidecar/compute/containment.h"
#include "sidecar/compute/past_server.h"
#include "sidecar/compute/provision.h"
#include "sidecar/control/host/operations.h"
#include "sidecar/io/process.h"
#include "sidecar/wal/control_file.h"

namespace varve::control::host {
namespace {

constexpr size_t kMostReportBytes = 2000;

constexpr const char* kDatabasesQuery =
    "SELECT datname FROM pg_catalog.pg_database WHERE datallowconn AND datconnlimit <> -2";
// 15.20 notes this on every column, where 18.6's pg_dump takes it for an option that it cannot set.
// Columns from earlier minors have none either.
constexpr const char* kForgetColumnVersions = R"(
  SET TRANSACTION READ WRITE; SET LOCAL search_path = pg_catalog; SET LOCAL synchronous_commit = on;
  UPDATE pg_attribute SET attoptions =
    (SELECT array_agg(option) FROM unnest(attoptions) option WHERE NOT option ^@ 'pg_attver=')
  WHERE attrelid >= 16384 AND attoptions IS NOT NULL)";

void set_successor(const Client& client, const BranchRef& ref, const std::string& successor) {
  auto request = request_for<v1::SetSuccessorRequest>(ref);
  request.set_successor(successor);
  client.call(&Client::Stub::SetSuccessor, request);
}

// It stops at the first problem, and leaves the details in files that are about to be removed.
std::string reports_of_pg_upgrade(const fs::path& cluster) {
  std::string reports;
  std::error_code missing;
  for (const auto& entry :
       fs::recursive_directory_iterator(cluster / "pg_upgrade_output.d", missing)) {
    const std::string text = entry.is_regular_file() ? read_file(entry).value_or("") : "";
    for (const auto each : absl::StrSplit(text, '\n')) {
      const std::string line(each);
      if (entry.path().extension() == ".txt" || line.find("ERROR:") != std::string::npos ||
          line.find("FATAL:") != std::string::npos)
        reports += '\n' + line;
    }
  }
  return reports.substr(0, kMostReportBytes);
}

class Upgrader {
 public:
  Upgrader(const Client& client, const BranchRef& ref, const InitOptions& options,
           compute::Installation postgres)
      : client_(client), ref_(ref), options_(options), postgres_(std::move(postgres)) {}

  void run() {
    const auto [owner, exported] = export_old_cluster();
    make_new_cluster(owner);
    // Nobody else can enter the directory of the sockets.
    const std::string rules = read_file(old_ / "pg_hba.conf").value_or("");
    write_file(old_ / "pg_hba.conf", "local all all trust\n");
    run_pg_upgrade(owner);
    write_file(new_ / "pg_hba.conf", rules);
    write_file(new_ / "pg_ident.conf", read_file(old_ / "pg_ident.conf").value_or(""));
    copy_users_files();
    // A copy stays a copy, as when an upgrade is rehearsed.
    compute::carry_containment(client_, ref_, new_);
    if (Lsn{client_.describe(ref_).head_lsn()} != exported)
      throw Error(Code::kRefused, "{} has been written during the upgrade", ref_.text());
    init(client_, {options_.tenant, options_.pg_config, new_});
  }

 private:
  // Returns its bootstrap superuser, and its LSN.
  std::pair<std::string, Lsn> export_old_cluster() const {
    const compute::PastServer copy(client_, ref_, HeadPoint{});
    const compute::Connection session(copy.server(), std::chrono::minutes(1));
    for (const auto& database : session.query(kDatabasesQuery))
      compute::Connection(copy.server(), database[0].value()).query(kForgetColumnVersions);
    write_export(client_, {copy.ref()}, old_, scratch_.path() / "tablespaces");
    return {session.value("SELECT pg_catalog.pg_get_userbyid(10)"), copy.lsn()};
  }

  // pg_upgrade brings the locale and the encoding, and needs these to be the same already.
  void make_new_cluster(const std::string& owner) const {
    const auto control = wal::ControlFile::parse(read_file(old_ / kControlFile).value_or(""),
                                                 client_.describe(ref_).pg_major());
    std::vector<std::string> words{postgres_.bindir / "initdb", "--no-sync", "--auth=trust",
                                   "--username=" + owner,
                                   fmt::format("--wal-segsize={}", control.wal.segment_size >> 20)};
    if (control.data_checksums) words.emplace_back("--data-checksums");
    if (!control.data_checksums && postgres_.major >= 18) words.emplace_back("--no-data-checksums");
    words.insert(words.end(), {"--no-locale", "--pgdata", new_});
    io::run_checked(words);
    compute::carry_settings(client_, old_, new_, postgres_.bindir);
  }

  // Such as certificates, and the files that pg_hba.conf names.
  void copy_users_files() const {
    for (const auto& entry : fs::directory_iterator(old_)) {
      const std::string name = entry.path().filename();
      const auto begins = [&](const char* start) { return name.starts_with(start); };
      const bool is_spent = std::ranges::any_of(
          std::array{"varve", "postmaster.", "backup_", "tablespace_map"}, begins);
      if (!is_spent && !is_postgres_own(name) && !fs::exists(new_ / name))
        fs::copy(entry, new_ / name, fs::copy_options::recursive);
    }
  }

  void run_pg_upgrade(const std::string& owner) const {
    const auto shown = client_.reporter().activity("Running pg_upgrade");
    const io::Outcome outcome = io::run({"env",
                                         "--chdir",
                                         scratch_.path(),
                                         "--unset=PGHOST",
                                         "--unset=PGHOSTADDR",
                                         postgres_.bindir / "pg_upgrade",
                                         "--link",
                                         "--no-sync",
                                         "--username",
                                         owner,
                                         "--old-bindir",
                                         compute::bindir_for(client_, ref_),
                                         "--new-bindir",
                                         postgres_.bindir,
                                         "--old-datadir",
                                         old_,
                                         "--new-datadir",
                                         new_,
                                         "--socketdir",
                                         sockets_.path(),
                                         "--old-options",
                                         "-c ssl=off",
                                         "--new-options",
                                         "-c ssl=off"});
    if (outcome.status == 0) return;
    const std::string said = outcome.output + outcome.errors;
    throw Error(Code::kRefused, "pg_upgrade failed:\n{}{}",
                said.substr(said.size() - std::min(said.size(), kMostReportBytes)),
                reports_of_pg_upgrade(new_));
  }

  const Client& client_;
  const BranchRef& ref_;
  const InitOptions& options_;
  compute::Installation postgres_;
  // Beside the store, which is where there is room for a database.
  ScratchDirectory scratch_{home_directory()};
  ScratchDirectory sockets_;
  fs::path old_ = scratch_.path() / "old";
  fs::path new_ = scratch_.path() / "new";
};

void copy_tenant_settings(const Client& client, const std::string& from, const std::string& to) {
  const auto all = client.call(&Client::Stub::ListTenants, v1::ListTenantsRequest()).tenants();
  const auto old = std::ranges::find(all, from, &v1::TenantInfo::name);
  if (old == all.end()) return;
  auto request = request_for<v1::SetTenantRequest>(to);
  request.set_retention_seconds(old->retention_seconds());
  request.set_weight(old->weight());
  request.set_max_iops(old->max_iops());
  request.set_max_bytes_per_second(old->max_bytes_per_second());
  request.set_quota_bytes(old->quota_bytes());
  client.call(&Client::Stub::SetTenant, request);
}

}  // namespace

void upgrade(const Client& client, const BranchRef& ref, const InitOptions& options) {
  compute::refuse_root();
  const compute::Installation postgres = options.pg_config.empty()
                                             ? compute::find_installation()
                                             : compute::find_installation(options.pg_config);
  if (const uint32_t major = client.describe(ref).pg_major(); postgres.major <= major) {
    throw Error(Code::kInvalid, "{} is on PostgreSQL {}, and {} is not later", ref.text(), major,
                postgres.major)
        .with_hint("Name the new version with --pg-config.");
  }
  if (std::ranges::count(client.tenants_meant_by(""), options.tenant) > 0)
    throw Error(Code::kExists, "tenant \"{}\" already exists", options.tenant);
  const auto all = client.branches(ref.tenant);
  const auto listed = std::ranges::find(all, ref.branch, &v1::BranchInfo::name);
  const std::string earlier = listed != all.end() ? listed->successor() : "";

  make_private_directories(home_directory());
  set_successor(client, ref, options.tenant);
  try {
    Upgrader(client, ref, options, postgres).run();
  } catch (const std::exception&) {
    set_successor(client, ref, earlier);
    throw;
  }
  copy_tenant_settings(client, ref.tenant, options.tenant);
  client.notice(
      "Run ANALYZE there. Its unlogged tables are empty, and it has no replication slots.\n"
      "As on any copy, archiving, synchronous standbys and subscriptions are off, and the port is "
      "unset.\n"
      "{} can no longer be written. Its history can still be read.",
      ref.text());
}

void undo_upgrade(const Client& client, const BranchRef& ref) {
  set_successor(client, ref, "");
  ScratchDirectory::remove_abandoned(home_directory());
  client.notice("{} can be written again. It lacks all that its successor was given.", ref.text());
}

}  // namespace varve::control::host
