// The operations that manage tenants, and move them to and from the bucket.
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

void set_limits(Limits& limits, const v1::SetTenantRequest& request) {
  const auto check = [](const char* name, uint64_t value, uint64_t least) {
    if (value != 0 && value < least)
      throw Error(Code::kInvalid, "{} is 0 for no limit, or at least {}", name, least);
    return value;
  };
  if (request.has_weight() && (request.weight() < 1 || request.weight() > 1000))
    throw Error(Code::kInvalid, "weight is from 1 to 1000");
  if (request.has_weight()) limits.set_weight(request.weight());
  if (request.has_max_iops()) limits.set_max_iops(check("max_iops", request.max_iops(), 10));
  if (request.has_max_bytes_per_second())
    limits.set_max_bytes_per_second(
        check("max_bandwidth", request.max_bytes_per_second(), 256 << 10));
  if (request.has_quota_bytes())
    limits.set_quota_bytes(std::min<uint64_t>(request.quota_bytes(), INT64_MAX));
}

void move_postgres(const Caller& caller, tenant::Tenant& tenant,
                   const v1::SetTenantRequest& request) {
  caller.require_admin();
  check_bindir(request.pg_bindir());
  TenantRecord record = tenant.record();
  if (request.pg_major() != record.pg_major()) {
    throw Error(Code::kInvalid, "tenant \"{}\" needs PostgreSQL {}, not {}", tenant.name(),
                record.pg_major(), request.pg_major())
        .with_hint("\"varve upgrade\" moves it to a later major version.");
  }
  record.set_pg_bindir(request.pg_bindir());
  caller.registry().try_redo(record);
  tenant.set_pg_bindir(request.pg_bindir());
}

std::function<void()> retirement_of(const Caller& caller, const std::string& tenant) {
  if (caller.parts().group == nullptr) return [] {};
  return caller.parts().group->prepare_to_retire(tenant);
}

}  // namespace

v1::ListTenantsResponse list_tenants(const Caller& caller, const v1::ListTenantsRequest&) {
  v1::ListTenantsResponse response;
  for (const std::string& name : caller.tenant_names()) {
    v1::TenantInfo& info = *response.add_tenants();
    info.set_name(name);
    try {
      const auto tenant = caller.tenant(name);
      const tenant::Catalog catalog = tenant->catalog();
      info.set_pg_major(tenant->cluster().pg_major);
      info.set_retention_seconds(catalog.retention().count());
      const Limits& limits = catalog.record().limits();
      info.set_weight(std::max(limits.weight(), 1U));
      info.set_max_iops(limits.max_iops());
      info.set_max_bytes_per_second(limits.max_bytes_per_second());
      info.set_quota_bytes(limits.quota_bytes());
      info.set_branches(std::ranges::count_if(catalog.record().branches(), tenant::is_listed));
    } catch (const Error& error) {
      info.set_problem(error.what());
    }
  }
  return response;
}

void set_tenant(const Caller& caller, const v1::SetTenantRequest& request) {
  const auto tenant = caller.whole_tenant(request.tenant());
  if (request.has_weight() || request.has_max_iops() || request.has_max_bytes_per_second() ||
      request.has_quota_bytes())
    caller.require_admin();
  constexpr uint64_t kLongest = std::chrono::seconds(std::chrono::years(1000)).count();
  Limits checked;  // So that a mistake in one setting changes none.
  set_limits(checked, request);
  if (!request.pg_bindir().empty()) move_postgres(caller, *tenant, request);
  tenant->configure([&](tenant::Catalog& catalog) {
    set_limits(catalog.limits(), request);
    if (request.has_retention_seconds())
      catalog.set_retention(std::chrono::seconds(std::min(request.retention_seconds(), kLongest)));
  });
}

v1::Done delete_tenant(const Caller& caller, const v1::DeleteTenantRequest& request) {
  v1::Done response;
  caller.require_admin();
  if (caller.parts().group != nullptr) caller.parts().group->require_etcd();
  if (!request.tenant().empty()) caller.parts().release_servers(request.tenant());
  const auto retire = retirement_of(caller, request.tenant());
  std::string slot_warning;
  const std::string warning =
      caller.registry().remove(request.tenant(), request.force(), [&](bool lives_on) {
        if (lives_on) return caller.parts().followers.pause(request.tenant());
        slot_warning = caller.parts().followers.end(request.tenant());
      });
  retire();
  caller.parts().tokens.revoke_if(
      [&](const auto& token) { return token.tenant() == request.tenant(); });
  response.set_warning(slot_warning + (slot_warning.empty() || warning.empty() ? "" : "\n") +
                       warning);
  return response;
}

void sync_tenant(const Caller& caller, const v1::SyncTenantRequest& request) {
  caller.parts().ownership.sync(*caller.whole_tenant(request.tenant()), false, caller.cancelled());
}

void unload_tenant(const Caller& caller, const v1::UnloadTenantRequest& request) {
  const auto tenant = caller.registry().find(request.tenant());
  caller.parts().release_servers(tenant->name());
  const auto retire = retirement_of(caller, tenant->name());
  caller.parts().ownership.unload(*tenant, caller.cancelled());
  retire();
}

void load_tenant(const Caller& caller, const v1::LoadTenantRequest& request) {
  caller.require_admin();
  if (!request.pg_bindir().empty()) check_bindir(request.pg_bindir());
  caller.parts().ownership.load({request.tenant(),
                                 {request.take_over(), request.unencrypted()},
                                 request.pg_bindir(),
                                 request.pg_major()});
}

}  // namespace varve::control
