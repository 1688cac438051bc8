// What the tenants are doing.
#pragma once

#include "proto/varve.pb.h"
#include "sidecar/tenant/registry.h"

namespace varve::control {

void describe_activity(const tenant::Tenant& tenant, v1::TenantActivity& out);
// All but the tenants.
void describe_process(v1::GetActivityResponse& out);
// How old the oldest WAL that the bucket lacks may be. 0 without a bucket.
int64_t upload_lag_us(const tenant::Tenant& tenant, const std::string& branch_id, Lsn head);
void set_histogram(v1::Histogram& out, const tenant::Histogram& histogram);

}  // namespace varve::control
