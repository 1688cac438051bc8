// Everything that can be asked of the sidecar, whichever way the request came in. Each operation
// checks its caller's permission, and throws if it fails. proto/varve.proto says what each does.
#pragma once

#include "common/channel.h"
#include "sidecar/control/target.h"

namespace varve::control {

// The two ends of a stream. A source returns false at its end, and a sink throws if nobody listens.
template <typename Message>
using Source = std::function<bool(Message&)>;
template <typename Message>
using Sink = std::function<void(const Message&)>;

// branches.cc
v1::BranchInfo create_branch(const Caller&, const v1::CreateBranchRequest&);
void hold_temporary_branch(const Caller&, const Source<v1::CreateBranchRequest>&,
                           const Sink<v1::BranchInfo>&);
v1::BranchInfo publish_branch(const Caller&, const v1::PublishBranchRequest&);
void list_branches(const Caller&, const v1::ListBranchesRequest&, const Sink<v1::BranchInfo>&);
void delete_branch(const Caller&, const v1::DeleteBranchRequest&);
void protect_branch(const Caller&, const v1::ProtectBranchRequest&);
void set_successor(const Caller&, const v1::SetSuccessorRequest&);
v1::BranchInfo set_expiry(const Caller&, const v1::SetExpiryRequest&);
v1::BranchInfo reset_branch(const Caller&, const v1::ResetBranchRequest&);
v1::BranchInfo restore_branch(const Caller&, const v1::RestoreBranchRequest&);

// urls.cc
v1::GetUrlResponse get_url(const Caller&, const v1::GetUrlRequest&);
void wake_server(const Caller&, const v1::WakeServerRequest&);

// past.cc
void describe_past(const Caller&, const v1::DescribePastRequest&, const Sink<v1::PastTable>&);
void read_past(const Caller&, const v1::ReadPastRequest&, const Sink<v1::PastRows>&);

// history.cc
v1::ResolvePointResponse resolve_point(const Caller&, const v1::ResolvePointRequest&);
void list_commits(const Caller&, const v1::ListCommitsRequest&,
                  const Sink<v1::ListCommitsResponse>&);
void list_row_changes(const Caller&, const v1::ListRowChangesRequest&,
                      const Sink<v1::ListRowChangesResponse>&);
v1::SequenceRange get_sequence_range(const Caller&, const v1::GetSequenceRangeRequest&);
void list_changed_blocks(const Caller&, const v1::ListChangedBlocksRequest&,
                         const Sink<v1::ChangedBlocks>&);

// tenants.cc
v1::ListTenantsResponse list_tenants(const Caller&, const v1::ListTenantsRequest&);
void set_tenant(const Caller&, const v1::SetTenantRequest&);
v1::Done delete_tenant(const Caller&, const v1::DeleteTenantRequest&);
void sync_tenant(const Caller&, const v1::SyncTenantRequest&);
void unload_tenant(const Caller&, const v1::UnloadTenantRequest&);
void load_tenant(const Caller&, const v1::LoadTenantRequest&);

// imports.cc
v1::ImportTenantResponse import_tenant(const Caller&, const Source<v1::ImportTenantRequest>&);
void follow(const Caller&, const v1::FollowRequest&, const Sink<v1::FollowProgress>&);

// storage.cc
void list_layers(const Caller&, const v1::ListLayersRequest&, const Sink<v1::LayerInfo>&);
void compact(const Caller&, const v1::CompactRequest&);
v1::Done collect_garbage(const Caller&, const v1::CollectGarbageRequest&);
v1::VerifyResponse verify(const Caller&, const v1::VerifyRequest&);

// status.cc
v1::GetStatusResponse get_status(const Caller&, const v1::GetStatusRequest&);
v1::GetActivityResponse get_activity(const Caller&, const v1::GetActivityRequest&);

// group.cc
v1::FindPrimaryResponse find_primary(const Caller&, const v1::FindPrimaryRequest&);
v1::GroupStatus get_group(const Caller&, const v1::GetGroupRequest&);
v1::SwitchOverResponse switch_over(const Caller&, const v1::SwitchOverRequest&);
v1::Done drain_member(const Caller&, const v1::MemberRequest&);
v1::Done remove_member(const Caller&, const v1::MemberRequest&);
// Those that a group has, and that no member has listed.
v1::ListTenantsResponse unserved_tenants(const Caller&, const v1::ListTenantsResponse& listed);
v1::GroupStatus describe_group(const group::Group&);

// tokens.cc
v1::TokenInfo create_token(const Caller&, const v1::CreateTokenRequest&);
v1::OpenConsoleResponse open_console(const Caller&, const v1::OpenConsoleRequest&);
// Throws if the branch has tokens, and they could not be revoked just now.
void require_revocable(const Parts&, const BranchRef&);
v1::ListTokensResponse list_tokens(const Caller&, const v1::ListTokensRequest&);
void revoke_token(const Caller&, const v1::RevokeTokenRequest&);

// writers.cc
void claim(const Caller&, const v1::ClaimRequest&);
v1::BeginEpochResponse begin_epoch(const Caller&, const v1::BeginEpochRequest&);
void release(const Caller&, const v1::ReleaseRequest&);

// wal.cc
void append_wal(const Caller&, const Source<v1::AppendWalRequest>&,
                const Sink<v1::AppendWalResponse>&);
void read_wal(const Caller&, const v1::ReadWalRequest&, const Sink<v1::WalChunk>&);
void replicate(const Caller&, const Source<v1::ReplicateRequest>&,
               const Sink<v1::ReplicateResponse>&);
// What append_wal() and a WAL channel both do with a message. Gives the answer, if one is wanted.
std::optional<channel::Appended> accept_wal(const Target& branch, const channel::Append& request,
                                            std::string_view pages);

// pages.cc
void get_page(const Caller&, const Source<v1::GetPageRequest>&, const Sink<v1::GetPageResponse>&);
v1::LocatePagesResponse locate_pages(const Caller&, const v1::LocatePagesRequest&);
void list_relations(const Caller&, const v1::ListRelationsRequest&,
                    const Sink<v1::ListRelationsResponse>&);

// skeletons.cc
void put_skeleton(const Caller&, const Source<v1::PutSkeletonRequest>&);
void get_skeleton(const Caller&, const v1::GetSkeletonRequest&, const Sink<v1::SkeletonPieces>&);

}  // namespace varve::control
