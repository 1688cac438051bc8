#include "sidecar/daemon/doctor.h"

#include <absl/strings/str_join.h>

#include "common/home.h"
#include "common/text.h"
#include "sidecar/client/client.h"
#include "sidecar/compute/confinement.h"
#include "sidecar/compute/installation.h"
#include "sidecar/remote/lease.h"

namespace varve::daemon {
namespace {

constexpr std::chrono::seconds kStatusTimeout{10};

Config check_settings(Checkup& checkup, const fs::path& home,
                      const std::vector<std::string>& overrides) {
  Config config;
  checkup.attempt("settings", "Correct that.", [&] {
    config = Config::load(home, overrides);
    std::string files;
    for (const fs::path& file : Config::files(home)) {
      if (fs::exists(file)) files += (files.empty() ? "" : " and ") + file.native();
    }
    checkup.pass("settings", files.empty() ? "there is no varve.toml" : "read " + files);
  });
  return config;
}

// Empty if there is no answer.
v1::GetStatusResponse check_socket(Checkup& checkup, const fs::path& home) {
  v1::GetStatusResponse status;
  checkup.attempt("socket", "See the sidecar's log, and restart it.", [&] {
    const Client client;
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kStatusTimeout);
    const grpc::Status outcome = client.stub().GetStatus(&context, {}, &status);
    try {
      client.check(outcome);
    } catch (const Error& error) {
      const bool is_ours = client.address() == home / kSocketName;
      if (!is_ours) throw;
      if (const auto pid = running_sidecar(home))
        throw Error(Code::kUnavailable, "the sidecar (pid {}) does not answer at \"{}\"", *pid,
                    client.address());
      return checkup.warn("socket", error.what(), error.hint());
    }
    const std::string fact =
        fmt::format("varve {} answers at {}", status.version(), client.address());
    if (status.version() == VARVE_VERSION) return checkup.pass("socket", fact);
    checkup.warn("socket", fact, "Restart the sidecar, so that it is " VARVE_VERSION " too.");
  });
  for (const v1::BranchStatus& branch : status.branches()) {
    for (const std::string& problem : {branch.problem(), branch.upload().problem()}) {
      if (problem.empty() || problem == status.bucket().problem()) continue;
      const Error error = Error::from_wire(static_cast<int>(Code::kRefused), problem);
      const std::string verify =
          fmt::format("If a file is at fault, run \"varve verify {}\".", branch.tenant());
      checkup.fail("branch",
                   fmt::format("{}/{}: {}", branch.tenant(), branch.branch(), error.what()),
                   error.hint().empty() ? verify : error.hint());
    }
  }
  return status;
}

// Says whether the bucket's settings are in effect.
bool check_restart(Checkup& checkup) {
  bool has_bucket_in_effect = true;
  checkup.attempt("settings", "See the sidecar's log.", [&] {
    for (const std::string& key : Client().settings_awaiting_restart()) {
      const std::string fact = key + " has changed, and the sidecar does not use that yet";
      if (key.starts_with("remote.")) {
        has_bucket_in_effect = false;
        checkup.fail("bucket", fact, "Restart the sidecar.");
      } else {
        checkup.warn("settings", fact, "Restart the sidecar.");
      }
    }
  });
  return has_bucket_in_effect;
}

void check_encryption(Checkup& checkup, remote::Bucket& bucket, const remote::Keyring& keys) {
  keys.check(bucket);
  std::vector<std::string> behind;
  for (const remote::StoredTenant& each : remote::tenants_in(bucket, keys)) {
    if (!each.is_under_key) behind.push_back(each.name);
  }
  if (!keys.encrypts()) return;
  if (behind.empty()) return checkup.pass("encryption", "every tenant is wholly under the key");
  checkup.warn(
      "encryption", "not yet wholly under the key: " + printable(absl::StrJoin(behind, ", ")),
      "Load those that are unloaded, and run \"varve sync\". Keep any previous key until then.");
}

void check_object_store(Checkup& checkup, const fs::path& home, const Config& config,
                        const v1::BucketStatus& in_use) {
  const std::string remedy =
      "Check remote.url, remote.endpoint and the credentials, which need to list, read, write and "
      "delete.";
  checkup.attempt("bucket", remedy, [&] {
    if (!in_use.problem().empty()) return checkup.fail("bucket", in_use.problem(), remedy);
    if (!config.bucket.url.empty()) {
      const auto bucket = remote::open_bucket(config.bucket);
      bucket->check();
      check_encryption(checkup, *bucket, config.read_keyring(home));
      return checkup.pass("bucket",
                          config.bucket.url + " takes writes, and honours their conditions");
    }
    if (!in_use.url().empty())
      return checkup.pass("bucket", "the sidecar's last call to " + in_use.url() + " went well");
    checkup.warn("bucket", "there is none, so the store's disk has the only copy",
                 "Set remote.url in varve.toml.");
  });
}

void check_confinement(Checkup& checkup, const Config& config,
                       const v1::GetStatusResponse& status) {
  if (!status.has_router() && config.router_address.empty()) return;
  const std::string problem =
      status.has_router() ? status.router().unconfined() : compute::confinement_problem();
  if (problem.empty()) return checkup.pass("router", "its servers are confined");
  checkup.warn("router", "its servers run with the sidecar's privileges: " + problem,
               "Install bubblewrap, and allow this user to make user namespaces.");
}

void check_members(Checkup& checkup, const v1::GroupStatus& group) {
  const size_t before = checkup.findings.size();
  if (!group.etcd_problem().empty()) {
    checkup.fail("group", group.etcd_problem(), "Until it does, no member can take a tenant over.");
  } else if (std::ranges::count(group.members(), group.self(), &v1::GroupStatus::Member::name) ==
             0) {
    checkup.fail("group", group.self() + " has been removed",
                 "Stop it, or restart it to join again.");
  }
  for (const v1::GroupStatus::Member& member : group.members()) {
    if (!member.up()) {
      checkup.fail("group", member.problem(),
                   fmt::format("Start it, or run \"varve group remove {}\".", member.name()));
    } else if (member.draining()) {
      checkup.warn("group", member.name() + " is drained", "Restart it, or remove it.");
    }
  }
  for (const v1::GroupStatus::Tenant& tenant : group.tenants()) {
    if (tenant.problem().empty()) continue;
    checkup.fail("group", fmt::format("{}: {}", tenant.name(), tenant.problem()),
                 "docs/manual/groups.md says what to do.");
  }
  if (checkup.findings.size() == before)
    checkup.pass("group", fmt::format("etcd and all {} members answer", group.members_size()));
  if (group.members_size() < 3)
    checkup.warn("group", "with under three members, the loss of one stops commits", "Add one.");
  if (group.etcd_is_plain()) {
    checkup.warn("group", "etcd is reached without TLS, and whoever can write to it is a member",
                 "Use https:// in group.etcd, and have etcd ask for clients' certificates.");
  }
}

}  // namespace

Checkup examine_host(const std::vector<std::string>& overrides) {
  compute::refuse_root();
  require_own_home();
  const fs::path home = home_directory();
  Checkup checkup;
  const Config config = check_settings(checkup, home, overrides);
  const v1::GetStatusResponse status = check_socket(checkup, home);
  checkup.attempt("device", "Make room there, or choose a VARVE_DIR that this user can write to.",
                  [&] { check_disk(checkup, home, config); });
  const bool is_here = status.directory() == home;
  check_locked_memory(checkup, is_here ? static_cast<pid_t>(status.pid()) : 0, config);
  std::set<fs::path> bindirs;
  for (const v1::BranchStatus& branch : status.branches()) {
    if (is_here && !branch.pg_bindir().empty()) bindirs.insert(branch.pg_bindir());
  }
  check_each_postgres(checkup, bindirs);
  check_confinement(checkup, config, status);
  if (status.has_group()) check_members(checkup, status.group());
  if (!is_here || check_restart(checkup))
    check_object_store(checkup, home, config, status.bucket());
  return checkup;
}

}  // namespace varve::daemon
