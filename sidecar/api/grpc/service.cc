#include "sidecar/api/grpc/service.h"

namespace varve::api {
namespace {

// All that it takes to start a server and to run it.
bool is_for_servers(std::string_view method) {
  constexpr auto kMethods = std::to_array<std::string_view>(
      {"AppendWal", "BeginEpoch", "Claim", "CreateBranch", "DescribePast", "GetPage", "GetSkeleton",
       "GetStatus", "ListRelations", "OpenChannel", "PutSkeleton", "ReadPast", "ReadWal"});
  return std::ranges::count(kMethods, method) > 0;
}

std::shared_ptr<control::Grant> grant_of_server(const control::Parts& parts, std::string_view token,
                                                std::string_view method) {
  const auto holder = parts.supervisor.starter().check_token(token);
  if (!holder) return nullptr;
  if (!is_for_servers(method))
    throw Error(Code::kDenied, "a server that the sidecar has started may not call {}", method);
  TokenRecord record;
  record.set_tenant(holder->ref.tenant);
  record.set_branch(holder->ref.branch);
  return std::make_shared<control::Grant>(record, holder->branch_id);
}

std::shared_ptr<control::Grant> authenticate(const control::Parts& parts, Audience audience,
                                             std::string_view method,
                                             const grpc::ServerContext& context) {
  if (audience == Audience::kOwner) return nullptr;
  constexpr std::string_view kScheme = "Bearer ";
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find("authorization");
  const std::string_view value =
      found == metadata.end() ? "" : std::string_view(found->second.data(), found->second.size());
  if (!value.starts_with(kScheme)) {
    throw Error(Code::kUnauthenticated, "this sidecar needs a token")
        .with_hint("Get one from \"varve token create\", for VARVE_TOKEN or varve.token_file.");
  }
  const std::string_view token = value.substr(kScheme.size());
  if (auto grant = audience == Audience::kServers ? grant_of_server(parts, token, method)
                                                  : parts.tokens.find(token))
    return grant;
  throw Error(Code::kUnauthenticated, "the token is wrong, or has been revoked");
}

grpc::Status status_of(const Error& error) {
  control::log_failure(error);
  return {static_cast<grpc::StatusCode>(error.code()), error.to_wire()};
}

template <typename Reader>
auto source(Reader* reader) {
  return [reader](auto& message) { return reader->Read(&message); };
}

template <typename Writer>
auto sink(Writer* writer) {
  return [writer](const auto& message) {
    if (!writer->Write(message)) throw caller_gone();
  };
}

// An operation that returns nothing leaves the response empty.
template <typename Response, typename Operation>
auto into(Response* response, Operation operation) {
  return [=](const control::Caller& caller, const auto& request) {
    if constexpr (std::is_void_v<decltype(operation(caller, request))>) {
      operation(caller, request);
    } else {
      *response = operation(caller, request);
    }
  };
}

// gRPC's four shapes of call.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define UNARY(Name, In, Out, operation)                                       \
  grpc::Status Name(Context* call, const v1::In* in, v1::Out* out) override { \
    return answer(#Name, call, into(out, control::operation), *in);           \
  }
#define CLIENT_STREAM(Name, In, Out, operation)                                             \
  grpc::Status Name(Context* call, grpc::ServerReader<v1::In>* in, v1::Out* out) override { \
    return answer(#Name, call, into(out, control::operation), source(in));                  \
  }
#define SERVER_STREAM(Name, In, Out, operation)                                                   \
  grpc::Status Name(Context* call, const v1::In* in, grpc::ServerWriter<v1::Out>* out) override { \
    return answer(#Name, call, control::operation, *in, sink(out));                               \
  }
#define BIDI(Name, In, Out, operation)                                        \
  grpc::Status Name(Context* call, Stream<v1::Out, v1::In>* both) override {  \
    return answer(#Name, call, control::operation, source(both), sink(both)); \
  }
// NOLINTEND(bugprone-macro-parentheses)

class Service final : public v1::Sidecar::Service {
 public:
  using Context = grpc::ServerContext;
  template <typename Out, typename In>
  using Stream = grpc::ServerReaderWriter<Out, In>;

  Service(control::Parts& parts, Channels& channels, Audience audience)
      : parts_(parts), channels_(channels), audience_(audience) {}

  UNARY(CreateBranch, CreateBranchRequest, BranchInfo, create_branch)
  BIDI(HoldTemporaryBranch, CreateBranchRequest, BranchInfo, hold_temporary_branch)
  UNARY(PublishBranch, PublishBranchRequest, BranchInfo, publish_branch)
  SERVER_STREAM(ListBranches, ListBranchesRequest, BranchInfo, list_branches)
  UNARY(DeleteBranch, DeleteBranchRequest, Done, delete_branch)
  UNARY(ProtectBranch, ProtectBranchRequest, Done, protect_branch)
  UNARY(SetSuccessor, SetSuccessorRequest, Done, set_successor)
  UNARY(SetExpiry, SetExpiryRequest, BranchInfo, set_expiry)
  UNARY(ResetBranch, ResetBranchRequest, BranchInfo, reset_branch)
  UNARY(RestoreBranch, RestoreBranchRequest, BranchInfo, restore_branch)
  UNARY(GetUrl, GetUrlRequest, GetUrlResponse, get_url)
  UNARY(WakeServer, WakeServerRequest, Done, wake_server)
  SERVER_STREAM(DescribePast, DescribePastRequest, PastTable, describe_past)
  SERVER_STREAM(ReadPast, ReadPastRequest, PastRows, read_past)
  SERVER_STREAM(ListChangedBlocks, ListChangedBlocksRequest, ChangedBlocks, list_changed_blocks)
  UNARY(ResolvePoint, ResolvePointRequest, ResolvePointResponse, resolve_point)
  SERVER_STREAM(ListCommits, ListCommitsRequest, ListCommitsResponse, list_commits)
  SERVER_STREAM(ListRowChanges, ListRowChangesRequest, ListRowChangesResponse, list_row_changes)
  UNARY(ListTenants, ListTenantsRequest, ListTenantsResponse, list_tenants)
  UNARY(SetTenant, SetTenantRequest, Done, set_tenant)
  UNARY(DeleteTenant, DeleteTenantRequest, Done, delete_tenant)
  UNARY(SyncTenant, SyncTenantRequest, Done, sync_tenant)
  UNARY(UnloadTenant, UnloadTenantRequest, Done, unload_tenant)
  UNARY(LoadTenant, LoadTenantRequest, Done, load_tenant)
  CLIENT_STREAM(ImportTenant, ImportTenantRequest, ImportTenantResponse, import_tenant)
  SERVER_STREAM(Follow, FollowRequest, FollowProgress, follow)
  SERVER_STREAM(ListLayers, ListLayersRequest, LayerInfo, list_layers)
  UNARY(Compact, CompactRequest, Done, compact)
  UNARY(CollectGarbage, CollectGarbageRequest, Done, collect_garbage)
  UNARY(Verify, VerifyRequest, VerifyResponse, verify)
  UNARY(GetStatus, GetStatusRequest, GetStatusResponse, get_status)
  UNARY(GetActivity, GetActivityRequest, GetActivityResponse, get_activity)
  UNARY(OpenConsole, OpenConsoleRequest, OpenConsoleResponse, open_console)
  UNARY(CreateToken, CreateTokenRequest, TokenInfo, create_token)
  UNARY(ListTokens, ListTokensRequest, ListTokensResponse, list_tokens)
  UNARY(RevokeToken, RevokeTokenRequest, Done, revoke_token)
  UNARY(Claim, ClaimRequest, ClaimResponse, claim)
  UNARY(BeginEpoch, BeginEpochRequest, BeginEpochResponse, begin_epoch)
  UNARY(Release, ReleaseRequest, Done, release)
  BIDI(AppendWal, AppendWalRequest, AppendWalResponse, append_wal)
  SERVER_STREAM(ReadWal, ReadWalRequest, WalChunk, read_wal)
  BIDI(Replicate, ReplicateRequest, ReplicateResponse, replicate)
  BIDI(GetPage, GetPageRequest, GetPageResponse, get_page)
  SERVER_STREAM(ListRelations, ListRelationsRequest, ListRelationsResponse, list_relations)
  CLIENT_STREAM(PutSkeleton, PutSkeletonRequest, PutSkeletonResponse, put_skeleton)
  SERVER_STREAM(GetSkeleton, GetSkeletonRequest, SkeletonPieces, get_skeleton)

  grpc::Status OpenChannel(Context* call,
                           Stream<v1::OpenChannelResponse, v1::OpenChannelRequest>* both) override {
    return answer("OpenChannel", call, std::bind_front(&Channels::open, &channels_), source(both),
                  sink(both));
  }

 private:
  // Finds out who calls, and turns what the operation throws into the call's status.
  template <typename Operation, typename... Arguments>
  grpc::Status answer(std::string_view method, Context* call, const Operation& operation,
                      const Arguments&... arguments) {
    try {
      const control::Caller caller(
          parts_, authenticate(parts_, audience_, method, *call),
          [call] { return call->IsCancelled(); }, [call] { call->TryCancel(); });
      operation(caller, arguments...);
      return grpc::Status::OK;
    } catch (const Error& error) {
      return status_of(error);
    } catch (const std::exception& error) {
      return status_of(Error(Code::kInternal, "{}", error.what()));
    }
  }

  control::Parts& parts_;
  Channels& channels_;
  Audience audience_;
};

#undef UNARY
#undef CLIENT_STREAM
#undef SERVER_STREAM
#undef BIDI

}  // namespace

std::unique_ptr<grpc::Service> make_service(control::Parts& parts, Channels& channels,
                                            Audience audience) {
  return std::make_unique<Service>(parts, channels, audience);
}

}  // namespace varve::api
