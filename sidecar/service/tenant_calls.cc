// The calls that manage tenants, and move them to and from the bucket.
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"

namespace varve::service {
namespace {

void set_limits(tenant::Limits& limits, const v1::SetTenantRequest& request) {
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

}  // namespace

grpc::Status Service::ListTenants(Context* context, const v1::ListTenantsRequest*,
                                  v1::ListTenantsResponse* response) {
  return answer(context, [&](const Caller& caller) {
    for (const std::string& name : caller.tenant_names()) {
      v1::TenantInfo& info = *response->add_tenants();
      info.set_name(name);
      try {
        const auto tenant = caller.tenant(name);
        const tenant::Catalog catalog = tenant->catalog();
        info.set_pg_major(tenant->cluster().pg_major);
        info.set_retention_seconds(catalog.retention().count());
        const tenant::Limits& limits = catalog.record().limits();
        info.set_weight(std::max(limits.weight(), 1U));
        info.set_max_iops(limits.max_iops());
        info.set_max_bytes_per_second(limits.max_bytes_per_second());
        info.set_quota_bytes(limits.quota_bytes());
        info.set_branches(std::ranges::count_if(catalog.record().branches(), tenant::is_listed));
      } catch (const Error& error) {
        info.set_problem(error.what());
      }
    }
  });
}

grpc::Status Service::SetTenant(Context* context, const v1::SetTenantRequest* request, v1::Done*) {
  return answer(context, [&](const Caller& caller) {
    const auto tenant = caller.whole_tenant(request->tenant());
    if (request->has_weight() || request->has_max_iops() || request->has_max_bytes_per_second() ||
        request->has_quota_bytes())
      caller.require_admin();
    constexpr uint64_t kLongest = std::chrono::seconds(std::chrono::years(1000)).count();
    tenant->configure([&](tenant::Catalog& catalog) {
      set_limits(catalog.limits(), *request);
      if (request->has_retention_seconds())
        catalog.set_retention(
            std::chrono::seconds(std::min(request->retention_seconds(), kLongest)));
    });
  });
}

grpc::Status Service::DeleteTenant(Context* context, const v1::DeleteTenantRequest* request,
                                   v1::Done* response) {
  return answer(context, [&](const Caller& caller) {
    std::string slot_warning;
    const std::string warning =
        caller.registry().remove(request->tenant(), request->force(), [&](bool lives_on) {
          if (lives_on) return parts_.followers.pause(request->tenant());
          slot_warning = parts_.followers.end(request->tenant());
        });
    parts_.tokens.revoke_if([&](const auto& token) { return token.tenant() == request->tenant(); });
    response->set_warning(slot_warning + (slot_warning.empty() || warning.empty() ? "" : "\n") +
                          warning);
  });
}

grpc::Status Service::SyncTenant(Context* context, const v1::SyncTenantRequest* request,
                                 v1::Done*) {
  return answer(context, [&](const Caller& caller) {
    parts_.custody.sync(*caller.whole_tenant(request->tenant()), false, cancelled(context));
  });
}

grpc::Status Service::UnloadTenant(Context* context, const v1::UnloadTenantRequest* request,
                                   v1::Done*) {
  return answer(context, [&](const Caller& caller) {
    parts_.custody.unload(*caller.registry().find(request->tenant()), cancelled(context));
  });
}

grpc::Status Service::LoadTenant(Context* context, const v1::LoadTenantRequest* request,
                                 v1::Done*) {
  return answer(context, [&](const Caller& caller) {
    caller.require_admin();
    if (!request->pg_bindir().empty()) check_bindir(request->pg_bindir());
    parts_.custody.load(
        {request->tenant(), request->take_over(), request->pg_bindir(), request->pg_major()});
  });
}

}  // namespace varve::service
