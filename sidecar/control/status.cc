// The operations that report on the sidecar and its branches.
#include <unistd.h>

#include <future>

#include "proto/convert.h"
#include "sidecar/compute/confinement.h"
#include "sidecar/control/activity.h"
#include "sidecar/control/operations.h"
#include "sidecar/io/counters.h"
#include "sidecar/tenant/branch_stats.h"

namespace varve::control {
namespace {

// To open a branch shows that it can be, so saved figures are used only where there are more.
constexpr int kFewEnoughToOpen = 16;
// For the WAL that a branch goes through as it is opened.
constexpr std::chrono::milliseconds kReplayTime{100};

void describe_upload(const tenant::Tenant& tenant, const std::string& id, Lsn head,
                     v1::UploadStatus& out) {
  const remote::Mirror& mirror = *tenant.mirror();
  const remote::MirrorStatus status = mirror.status();
  const Lsn uploaded = mirror.uploaded(branch_path(id)).value_or(Lsn{});
  out.set_lsn(uploaded.value);
  out.set_lag_us(upload_lag_us(tenant, id, head));
  out.set_generation(status.generation);
  out.set_problem(status.problem);
}

void describe_bucket(const remote::Tier& tier, v1::BucketStatus& out) {
  out.set_url(tier.bucket.url());
  out.set_problem(tier.bucket.problem());
  out.set_encrypted(tier.options.keys.encrypts());
  out.set_disk_bytes(tier.evictor.used_bytes());
  out.set_disk_limit_bytes(tier.evictor.limit_bytes());
  out.set_uploaded_bytes(tier.traffic.uploaded_bytes);
  out.set_downloaded_bytes(tier.traffic.downloaded_bytes);
  out.set_ranged_reads(tier.traffic.ranged_reads);
  out.set_evictions(tier.traffic.evictions);
}

void describe_stored_tenants(remote::Tier& tier, v1::BucketStatus& out) {
  try {
    for (const auto& each : remote::tenants_in(tier.bucket, tier.options.keys))
      out.add_tenants(each.name);
  } catch (const Error& error) {
    out.set_problem(error.what());
  }
}

void describe_skeleton(const Caller& caller, const tenant::Tenant& tenant, const std::string& id,
                       const BranchStats& stats, v1::BranchStatus& status) {
  status.set_skeleton_lsn(stats.skeleton_lsn());
  // An ancestor's skeleton may have been uploaded after the fork.
  std::set<std::string> strangers;
  for (const std::string& writer : {stats.skeleton_owner_id(), id}) {
    const BranchRecord record = tenant.record_of(writer);
    // A guest who has written since another has run on that one's work already.
    for (auto guest = record.guests().rbegin();
         guest != record.guests().rend() && guest->token_id() != caller.guest_id(); ++guest) {
      strangers.insert(guest->token_id());
    }
  }
  for (const std::string& token_id : strangers) status.add_guest_tokens(token_id);
}

void describe_branch(tenant::Tenant& tenant, const std::string& id, const BranchStats& stats,
                     v1::BranchStatus& status) {
  status.set_epoch(stats.epoch());
  status.set_writer(static_cast<v1::Writer>(stats.writer()));
  status.set_flushed_lsn(stats.flushed_lsn());
  status.set_ingested_lsn(stats.ingested_lsn());
  status.set_head_lsn(stats.head_lsn());
  status.set_layers(stats.layers());
  status.set_layer_bytes(stats.layer_bytes());
  status.set_index_bytes(stats.index_bytes());
  status.set_wal_bytes(stats.wal_bytes());
  status.set_logical_bytes(stats.logical_bytes());
  status.set_skeleton_bytes(stats.skeleton_bytes());
  if (tenant.mirror() != nullptr)
    describe_upload(tenant, id, Lsn{stats.head_lsn()}, *status.mutable_upload());

  const BranchRecord record = tenant.record_of(id);
  if (record.name().empty()) throw Error(Code::kNotFound, "the branch has been deleted");
  status.set_start_lsn(record.horizon_lsn());
  status.set_start_time_us(record.horizon_us());

  tenant.redo().notice_upgrade();
  const auto limit = branch::redo_limit_of(record, tenant.cluster().pg_major, tenant.redo());
  if (tenant.quota().is_reached()) {
    status.set_problem(tenant.quota().reached().what());
  } else if (limit.lsn != Lsn::max()) {
    status.set_problem(limit.refusal().to_wire());
  }
}

v1::BranchStatus& add_row(const tenant::Tenant& tenant, const std::string& branch,
                          v1::GetStatusResponse& response) {
  v1::BranchStatus& status = *response.add_branches();
  status.set_tenant(tenant.name());
  status.set_branch(branch);
  status.set_pg_major(tenant.cluster().pg_major);
  status.set_pg_bindir(tenant.pg_bindir());
  return status;
}

void describe_open_branch(const Caller& caller, tenant::Tenant& tenant, branch::Branch& branch,
                          v1::BranchStatus& status) {
  status.set_primary_connected(branch.acceptor().is_connected());
  if (!status.primary_connected() && branch.ingester().problem().empty())
    branch.ingester().wait_beyond(branch.head() - 1, kReplayTime);
  BranchStats stats = tenant::stats_of(branch);
  describe_branch(tenant, branch.id(), stats, status);
  if (const std::string problem = branch.ingester().problem(); !problem.empty())
    status.set_problem(problem);
  tenant::add_skeleton(branch, stats);
  describe_skeleton(caller, tenant, branch.id(), stats, status);
}

void describe_source(const importing::Followers& followers, v1::BranchStatus& status) {
  const auto follower = status.writer() == v1::WRITER_FOLLOWER
                            ? followers.status_of_followed(status.tenant())
                            : std::nullopt;
  if (!follower) return;
  v1::SourceStatus& source = *status.mutable_source();
  source.set_address(follower->address);
  source.set_slot(follower->slot);
  source.set_streaming(follower->streaming);
  source.set_lsn(follower->source_end.value);
  if (status.problem().empty()) status.set_problem(follower->problem);
}

// What cannot be opened is listed with the reason.
void describe_tenant(const Caller& caller, const std::string& name, bool is_one_of_many,
                     v1::GetStatusResponse& response) {
  std::shared_ptr<tenant::Tenant> tenant;
  try {
    tenant = caller.tenant(name);
  } catch (const std::exception& error) {
    v1::BranchStatus& status = *response.add_branches();
    status.set_tenant(name);
    return status.set_problem(error.what());
  }
  const tenant::Catalog catalog = tenant->catalog();
  const bool uses_saved = is_one_of_many || catalog.record().branches_size() > kFewEnoughToOpen;
  std::map<std::string, BranchStats> saved;
  if (uses_saved && tenant->gate().is_open()) saved = tenant::saved_stats(*tenant, catalog);
  tenant->visit([&] {
    for (const auto& record : catalog.record().branches()) {
      if (!tenant::is_listed(record) || !caller.may_use(catalog, record.name())) continue;
      v1::BranchStatus& status = add_row(*tenant, record.name(), response);
      try {
        if (const auto stats = saved.find(record.id()); stats != saved.end()) {
          describe_branch(*tenant, record.id(), stats->second, status);
          describe_skeleton(caller, *tenant, record.id(), stats->second, status);
          continue;
        }
        const auto branch = tenant->branch(record.name());
        describe_open_branch(caller, *tenant, *branch, status);
        if (uses_saved) tenant::save_stats(*tenant, *branch);
      } catch (const std::exception& error) {
        status.set_problem(error.what());
        tenant::forget_stats(*tenant, record.id());
      }
    }
    if (uses_saved) tenant::save_stats(*tenant);  // For deleted ancestors, which have no row.
  });
}

// To open a branch is mostly to wait for the disk, so several tenants are described at a time.
void describe_tenants(const Caller& caller, v1::GetStatusResponse& response) {
  constexpr size_t kThreads = 8;
  const std::vector<std::string> names = caller.tenant_names();
  std::vector<v1::GetStatusResponse> described(names.size());
  std::atomic<size_t> next = 0;
  const auto describe_some = [&] {
    for (size_t i = next++; i < names.size(); i = next++)
      describe_tenant(caller, names[i], names.size() > kFewEnoughToOpen, described[i]);
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(kThreads, names.size()))
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, describe_some));
  describe_some();
  for (auto& helper : helpers) helper.get();
  for (const auto& each : described) response.MergeFrom(each);
}

void describe_io(v1::IoCounters& out) {
  out.set_submissions(io::counters.submissions);
  out.set_reads(io::counters.reads);
  out.set_read_bytes(io::counters.read_bytes);
  out.set_merges(io::counters.merges);
  out.set_writes(io::counters.writes);
  out.set_syncs(io::counters.syncs);
  out.set_would_block(io::counters.would_block);
}

void describe_sidecar(const Parts& parts, v1::GetStatusResponse& out) {
  out.set_pid(::getpid());
  out.set_directory(parts.home);
  out.set_io_uring(parts.disk.uses_uring());
  out.set_direct_io(parts.disk.uses_direct_io());
  out.set_loops(parts.loops);
  describe_io(*out.mutable_io());
  if (parts.registry.tier() != nullptr)
    describe_bucket(*parts.registry.tier(), *out.mutable_bucket());
  if (parts.group != nullptr) *out.mutable_group() = describe_group(*parts.group);
  for (const auto& fallback : parts.disk.fallbacks()) out.add_io_fallbacks(fallback);
}

void describe_servers(const Caller& caller, const v1::GetStatusRequest& request,
                      v1::GetStatusResponse& out) {
  if (const std::string& address = caller.parts().router.host_and_port; !address.empty()) {
    out.mutable_router()->set_address(address);
    if (caller.is_admin()) out.mutable_router()->set_unconfined(compute::confinement_problem());
  }
  std::set<std::string> listed;
  for (const auto& each : out.branches()) listed.insert(each.tenant() + '/' + each.branch());
  for (const compute::Supervisor::Listing& each : caller.parts().supervisor.list()) {
    if (!listed.contains(each.ref.text()) && (request.has_branch() || !caller.is_admin())) continue;
    v1::ServerStatus& server = *out.add_servers();
    server.set_tenant(each.ref.tenant);
    server.set_branch(each.ref.branch);
    server.set_past_lsn(each.past.value);
    server.set_pid(each.pid);
    server.set_started_us(to_us(each.started_at));
    server.set_used_us(to_us(each.used_at));
    server.set_memory_bytes(each.memory_bytes);
    if (caller.is_admin()) server.set_log_file(each.log_file);
  }
}

}  // namespace

v1::GetStatusResponse get_status(const Caller& caller, const v1::GetStatusRequest& request) {
  v1::GetStatusResponse response;
  response.set_version(VARVE_VERSION);
  if (caller.is_admin()) describe_sidecar(caller.parts(), response);
  if (request.has_branch()) {
    const std::string name = branch_name(request.branch());
    const auto tenant = caller.tenant_of(request.branch());
    describe_open_branch(caller, *tenant, *tenant->branch(name), add_row(*tenant, name, response));
  } else {
    describe_tenants(caller, response);
    if (response.has_bucket() && response.branches().empty() && response.group().tenants().empty())
      describe_stored_tenants(*caller.parts().registry.tier(), *response.mutable_bucket());
  }
  for (v1::BranchStatus& status : *response.mutable_branches())
    describe_source(caller.parts().followers, status);
  describe_servers(caller, request, response);
  return response;
}

v1::GetActivityResponse get_activity(const Caller& caller, const v1::GetActivityRequest&) {
  v1::GetActivityResponse response;
  if (!caller.is_admin()) {
    for (const std::string& name : caller.tenant_names())
      describe_activity(*caller.whole_tenant(name), *response.add_tenants());
    return response;
  }
  describe_process(response);
  for (const std::string& key : caller.parts().settings_awaiting_restart())
    response.add_settings_awaiting_restart(key);
  for (const auto& tenant : caller.registry().open_tenants())
    describe_activity(*tenant, *response.add_tenants());
  return response;
}

}  // namespace varve::control
