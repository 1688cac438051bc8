// The operations on a tenant that involve its servers on this host.
#include "sidecar/compute/servers.h"
#include "sidecar/control/host/operations.h"

namespace varve::control::host {
namespace {

// On a full disk, a checkpoint waits for the room that only GC can make.
constexpr std::chrono::seconds kCheckpointTimeBeforeGc{3};
constexpr std::chrono::seconds kCheckpointTimeAfterGc{120};

// Says whether all were checkpointed. With no `otherwise`, it is silent about those that were not.
bool refresh_skeletons(const Client& client, const std::string& tenant, std::string_view otherwise,
                       std::chrono::seconds patience = {}) {
  bool did_all = true;
  for (const BranchRef& ref : compute::running_branches(client, tenant)) {
    try {
      compute::refresh_skeleton(client, ref, patience);
    } catch (const Error& error) {
      did_all = false;
      if (!otherwise.empty())
        client.notice("Could not checkpoint {}, so {}: {}", ref.text(), otherwise, error.what());
    }
  }
  return did_all;
}

}  // namespace

void sync(const Client& client, const std::string& tenant) {
  const auto shown = client.reporter().activity("Uploading");
  for (const std::string& name : client.tenants_meant_by(tenant)) {
    refresh_skeletons(client, name, "its next start replays more WAL");
    client.call(&Client::Stub::SyncTenant, request_for<v1::SyncTenantRequest>(name));
  }
}

void collect_garbage(const Client& client, const std::string& tenant) {
  const auto shown = client.reporter().activity("Collecting");
  auto request = request_for<v1::CollectGarbageRequest>(tenant);
  // WAL is kept from the newest skeleton's checkpoint on, so a new one lets more of it go.
  if (!refresh_skeletons(client, tenant, "", kCheckpointTimeBeforeGc)) {
    client.call(&Client::Stub::CollectGarbage, request);
    refresh_skeletons(client, tenant, "more of its WAL stays", kCheckpointTimeAfterGc);
  }
  client.notice("{}", client.call(&Client::Stub::CollectGarbage, request).warning());
}

void delete_tenant(const Client& client, const std::string& tenant, bool force,
                   const Confirm& confirm) {
  auto running = force ? std::vector<BranchRef>() : compute::running_branches(client, tenant);
  std::erase_if(running,
                compute::is_supervised);  // The sidecar stops those, unless they are in use.
  if (!running.empty()) {
    throw Error(Code::kRefused, "{} has a running compute", running[0].text())
        .with_hint("Stop it first, or use --force.");
  }
  confirm();
  auto request = request_for<v1::DeleteTenantRequest>(tenant);
  request.set_force(force);
  client.notice("{}", client.call(&Client::Stub::DeleteTenant, request).warning());
}

void unload_tenant(const Client& client, const std::string& tenant) {
  const auto running = compute::running_branches(client, tenant);
  {
    const auto shown = client.reporter().activity("Uploading");
    client.call(&Client::Stub::UnloadTenant, request_for<v1::UnloadTenantRequest>(tenant));
  }
  for (const BranchRef& ref : running) {
    if (!compute::find_server(ref)) continue;
    client.notice("The server of {} waits until varve.sidecar names a sidecar that has loaded it.",
                  ref.text());
  }
}

}  // namespace varve::control::host
