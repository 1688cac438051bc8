// The calls that move tenants to and from the bucket.
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"

namespace varve::service {

grpc::Status Service::SyncTenant(Context* context, const v1::SyncTenantRequest* request,
                                 v1::Done*) {
  return answer(
      [&] { custody_.sync(*registry_.find(request->tenant()), false, cancelled(context)); });
}

grpc::Status Service::UnloadTenant(Context* context, const v1::UnloadTenantRequest* request,
                                   v1::Done*) {
  return answer([&] { custody_.unload(*registry_.find(request->tenant()), cancelled(context)); });
}

grpc::Status Service::LoadTenant(Context*, const v1::LoadTenantRequest* request, v1::Done*) {
  return answer([&] {
    if (!request->pg_bindir().empty()) check_bindir(request->pg_bindir());
    custody_.load(
        {request->tenant(), request->take_over(), request->pg_bindir(), request->pg_major()});
  });
}

}  // namespace varve::service
