// What --json prints, and the HTTP API answers.
#pragma once

#include "proto/varve.pb.h"
#include "sidecar/api/json/json.h"

namespace varve {

Json to_json(const v1::GetStatusResponse& status);
Json to_json(const v1::GroupStatus& group);
Json to_json(const v1::ServerStatus& server);
Json to_json(const v1::TenantInfo& tenant);
Json to_json(const v1::BranchInfo& branch);
Json to_json(const v1::Commit& commit);
Json to_json(const v1::TokenInfo& token);

// Figures that the status has only by implication. All are in bytes.
uint64_t own_bytes(const v1::BranchStatus& branch);
uint64_t source_lag(const v1::BranchStatus& branch);
uint64_t upload_lag(const v1::BranchStatus& branch);

}  // namespace varve
