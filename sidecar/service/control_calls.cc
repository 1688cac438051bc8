// The calls that hand branches over, manage tenants, and report on both.
#include <unistd.h>

#include "proto/convert.h"
#include "sidecar/io/counters.h"
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"

namespace varve::service {
namespace {

void describe_upload(const remote::Mirror& mirror, const tenant::Branch& branch,
                     v1::UploadStatus& out) {
  const remote::MirrorStatus status = mirror.status();
  const Lsn uploaded = mirror.uploaded(tenant::branch_path(branch.id())).value_or(Lsn{});
  out.set_lsn(uploaded.value);
  if (uploaded < branch.head())
    out.set_lag_us((remote::Clock::now() - status.current_at) / std::chrono::microseconds(1));
  out.set_generation(status.generation);
  out.set_problem(status.problem);
}

void describe_bucket(const remote::Tier& tier, v1::BucketStatus& out) {
  out.set_url(tier.bucket.url());
  out.set_problem(tier.bucket.problem());
  out.set_disk_bytes(tier.space.used_bytes());
  out.set_disk_limit_bytes(tier.space.limit_bytes());
  out.set_uploaded_bytes(tier.traffic.uploaded_bytes);
  out.set_downloaded_bytes(tier.traffic.downloaded_bytes);
  out.set_ranged_reads(tier.traffic.ranged_reads);
  out.set_evictions(tier.traffic.evictions);
}

void describe_branch(tenant::Tenant& tenant, v1::BranchStatus& status) {
  status.set_pg_major(tenant.cluster().pg_major);
  status.set_pg_bindir(tenant.pg_bindir());
  const auto branch = tenant.branch(status.branch());
  status.set_epoch(static_cast<uint64_t>(branch->primary().epoch()));
  status.set_primary_connected(branch->primary().is_connected());
  status.set_start_lsn(branch->horizon().lsn.value);
  status.set_start_time_us(to_us(branch->horizon().time));
  status.set_flushed_lsn(branch->store().flushed_lsn().value);
  status.set_ingested_lsn(branch->ingester().ingested().value);
  status.set_head_lsn(branch->log().head().end.value);
  const store::StoreSize size = branch->store().size();
  status.set_layers(size.layers);
  status.set_layer_bytes(size.layer_bytes);
  status.set_index_bytes(size.index_bytes);
  status.set_wal_bytes(branch->log().size_bytes());
  status.set_logical_bytes(branch->router().total_blocks() * kPageSize);
  status.set_skeleton_bytes(branch->skeletons().size_bytes());
  if (tenant.mirror() != nullptr)
    describe_upload(*tenant.mirror(), *branch, *status.mutable_upload());
  status.set_skeleton_lsn(branch->newest_skeleton().index.redo_lsn());
  status.set_problem(branch->ingester().problem());
  status.set_writer(static_cast<v1::Writer>(branch->primary().writer()));
}

void describe_source(const tenant::Followers& followers, v1::BranchStatus& status) {
  const auto follower =
      status.writer() == v1::WRITER_FOLLOWER ? followers.status(status.tenant()) : std::nullopt;
  if (!follower) return;
  v1::SourceStatus& source = *status.mutable_source();
  source.set_address(follower->address);
  source.set_slot(follower->slot);
  source.set_streaming(follower->streaming);
  source.set_lsn(follower->source_end.value);
  if (status.problem().empty()) status.set_problem(follower->problem);
}

// What cannot be opened is listed with the reason.
void describe_tenant(tenant::Registry& registry, const std::string& name,
                     v1::GetStatusResponse& response) {
  const auto add_row = [&](const std::string& branch) -> v1::BranchStatus& {
    v1::BranchStatus& status = *response.add_branches();
    status.set_tenant(name);
    status.set_branch(branch);
    return status;
  };
  std::shared_ptr<tenant::Tenant> tenant;
  try {
    tenant = registry.find(name);
  } catch (const std::exception& error) {
    add_row("").set_problem(error.what());
    return;
  }
  const tenant::Catalog catalog = tenant->catalog();
  for (const auto& branch : catalog.record().branches()) {
    if (branch.name().empty() || branch.temporary()) continue;
    v1::BranchStatus& status = add_row(branch.name());
    try {
      describe_branch(*tenant, status);
    } catch (const std::exception& error) {
      status.set_problem(error.what());
    }
  }
}

// A compute's own WAL is of no use to a new sidecar that lacks the branch, or gives it to an
// earlier writer.
void await_upload(const Target& branch) {
  remote::Mirror* mirror = branch.tenant().mirror();
  if (mirror == nullptr) return;
  const tenant::Catalog catalog = branch.tenant().catalog();
  if (const auto* record = catalog.with_id(branch->id()); record != nullptr && !record->temporary())
    mirror->await_round();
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

}  // namespace

grpc::Status Service::Claim(Context*, const v1::ClaimRequest* request, v1::ClaimResponse*) {
  return answer([&] {
    const Target branch(registry_, request->branch());
    branch->primary().claim(request->token(), request->take_over());
    await_upload(branch);
  });
}

grpc::Status Service::BeginEpoch(Context*, const v1::BeginEpochRequest* request,
                                 v1::BeginEpochResponse* response) {
  return answer([&] {
    if (!request->last_branch_id().empty()) find_for_server(registry_, request->branch().tenant());
    const Target branch(registry_, request->branch());
    if (request->last_branch_id() == branch->id())
      branch->primary().resume(Epoch{request->last_epoch()}, request->token());
    if (branch->awaits_first_upload()) await_upload(branch);
    const auto [epoch, head] = branch->primary().begin_epoch(
        request->token(), request->next_token(), request->server_id());
    response->set_epoch(static_cast<uint64_t>(epoch));
    response->set_last_record_lsn(head.last_record.value);
    response->set_head_lsn(head.end.value);
    response->set_branch_id(branch->id());
    response->set_take_overs(branch.tenant().take_overs());
    if (const auto from = branch->unuploaded_from()) response->set_uploaded_lsn(from->value);
    response->set_system_identifier(branch.tenant().cluster().system_identifier);
  });
}

grpc::Status Service::GetStatus(Context*, const v1::GetStatusRequest* request,
                                v1::GetStatusResponse* response) {
  return answer([&] {
    response->set_version(VARVE_VERSION);
    response->set_pid(::getpid());
    response->set_directory(home_);
    response->set_io_uring(disk_.uses_uring());
    response->set_direct_io(disk_.uses_direct_io());
    response->set_loops(loops_.size());
    describe_io(*response->mutable_io());
    if (registry_.tier() != nullptr)
      describe_bucket(*registry_.tier(), *response->mutable_bucket());
    for (const auto& fallback : disk_.fallbacks()) response->add_io_fallbacks(fallback);
    if (request->has_branch()) {
      v1::BranchStatus& status = *response->add_branches();
      status.set_tenant(request->branch().tenant());
      status.set_branch(branch_name(request->branch()));
      describe_branch(*registry_.find(status.tenant()), status);
    } else {
      for (const std::string& name : registry_.names()) describe_tenant(registry_, name, *response);
    }
    for (v1::BranchStatus& status : *response->mutable_branches())
      describe_source(followers_, status);
  });
}

grpc::Status Service::ListTenants(Context*, const v1::ListTenantsRequest*,
                                  v1::ListTenantsResponse* response) {
  return answer([&] {
    for (const std::string& name : registry_.names()) {
      v1::TenantInfo& info = *response->add_tenants();
      info.set_name(name);
      try {
        const auto tenant = registry_.find(name);
        const tenant::Catalog catalog = tenant->catalog();
        info.set_pg_major(tenant->cluster().pg_major);
        info.set_retention_seconds(catalog.retention().count());
        info.set_branches(std::ranges::count_if(
            catalog.record().branches(),
            [](const auto& branch) { return !branch.name().empty() && !branch.temporary(); }));
      } catch (const Error& error) {
        info.set_problem(error.what());
      }
    }
  });
}

grpc::Status Service::SetTenant(Context*, const v1::SetTenantRequest* request, v1::Done*) {
  return answer([&] {
    const auto tenant = registry_.find(request->tenant());
    if (!request->has_retention_seconds()) return;
    constexpr uint64_t kLongest = std::chrono::seconds(std::chrono::years(1000)).count();
    tenant->set_retention(std::chrono::seconds(std::min(request->retention_seconds(), kLongest)));
  });
}

grpc::Status Service::DeleteTenant(Context*, const v1::DeleteTenantRequest* request,
                                   v1::Done* response) {
  return answer([&] {
    std::string slot_warning;
    const std::string warning =
        registry_.remove(request->tenant(), request->force(), [&](bool lives_on) {
          if (lives_on) return followers_.pause(request->tenant());
          slot_warning = followers_.end(request->tenant());
        });
    response->set_warning(slot_warning + (slot_warning.empty() || warning.empty() ? "" : "\n") +
                          warning);
  });
}

}  // namespace varve::service
