// A major upgrade: an export, pg_upgrade, and an import as a new tenant. The old branch takes no
// writes from the first step on, and is otherwise left as it is.
#include <absl/strings/str_split.h>

#include "common/data_directory.h"
#include "common/home.h"
#include "common/settings.h"
#include "sidecar/compute/connection.h"
#include "sidecar/compute/past_server.h"
#include "sidecar/compute/provision.h"
#include "sidecar/control/host/operations.h"
#include "sidecar/io/process.h"
#include "sidecar/wal/control_file.h"

namespace varve::control::host {
namespace {

constexpr size_t kMostReportBytes = 2000;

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
    const std::string owner =
        compute::Connection(compute::PastServer(client_, ref_, HeadPoint{}).server(),
                            std::chrono::minutes(1))
            .value("SELECT pg_catalog.pg_get_userbyid(10)");
    const Lsn exported = write_export(client_, {ref_}, old_, scratch_.path() / "tablespaces");
    make_new_cluster(owner);
    // Nobody else can enter the directory of the sockets.
    const std::string rules = read_file(old_ / "pg_hba.conf").value_or("");
    write_file(old_ / "pg_hba.conf", "local all all trust\n");
    run_pg_upgrade(owner);
    write_file(new_ / "pg_hba.conf", rules);
    write_file(new_ / "pg_ident.conf", read_file(old_ / "pg_ident.conf").value_or(""));
    if (Lsn{client_.describe(ref_).head_lsn()} != exported)
      throw Error(Code::kRefused, "{} has been written during the upgrade", ref_.text());
    init(client_, {options_.tenant, options_.pg_config, new_});
  }

 private:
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
      "{} can no longer be written. Its history can still be read.",
      ref.text());
}

void undo_upgrade(const Client& client, const BranchRef& ref) {
  set_successor(client, ref, "");
  client.notice("{} can be written again. It lacks all that its successor was given.", ref.text());
}

}  // namespace varve::control::host
