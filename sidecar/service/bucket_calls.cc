// The calls that move tenants to and from the bucket.
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"

namespace varve::service {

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
