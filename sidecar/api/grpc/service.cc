#include "sidecar/api/grpc/service.h"

#include <absl/strings/str_split.h>

#include "sidecar/api/grpc/forwarding.h"
#include "sidecar/api/grpc/messages.h"

namespace varve::api {
namespace {

// All that it takes to start a server and to run it.
bool is_for_servers(std::string_view method) {
  constexpr auto kMethods = std::to_array<std::string_view>(
      {"AppendWal", "BeginEpoch", "Claim", "CreateBranch", "DescribePast", "GetPage", "GetSkeleton",
       "GetStatus", "ListRelations", "LocatePages", "OpenChannel", "PutSkeleton", "ReadPast",
       "ReadWal"});
  return std::ranges::count(kMethods, method) > 0;
}

std::shared_ptr<control::Grant> grant_for(const BranchRef& ref, const std::string& branch_id) {
  TokenRecord record;
  record.set_tenant(ref.tenant);
  record.set_branch(ref.branch);
  return std::make_shared<control::Grant>(record, branch_id);
}

std::shared_ptr<control::Grant> grant_of_server(const control::Parts& parts, std::string_view token,
                                                std::string_view method) {
  const auto holder = parts.supervisor.starter().check_token(token);
  if (!holder) return nullptr;
  if (!is_for_servers(method))
    throw Error(Code::kDenied, "a server that the sidecar has started may not call {}", method);
  return grant_for(holder->ref, holder->branch_id);
}

bool is_from_member(const control::Parts& parts, const grpc::ServerContext& context) {
  return parts.group != nullptr && parts.group->trusts(certificate_of(context));
}

std::shared_ptr<control::Grant> authenticate(const control::Parts& parts, Audience audience,
                                             std::string_view method,
                                             const grpc::ServerContext& context) {
  if (audience == Audience::kOwner) return nullptr;
  if (const std::string on_behalf(metadata_of(context, kOnBehalfKey)); !on_behalf.empty()) {
    if (!is_from_member(parts, context)) throw group::not_a_member();
    if (on_behalf == "owner") return nullptr;
    if (const std::vector<std::string> server = absl::StrSplit(on_behalf, '/'); server.size() == 3)
      return grant_for({server[0], server[1]}, server[2]);
  }
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view value = metadata_of(context, "authorization");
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
  // Without a hint, a client would take it for gRPC's report that no sidecar answers.
  if (error.code() == Code::kUnavailable && error.hint().empty())
    return {grpc::UNAVAILABLE, Error(error).with_hint("Try again.").to_wire()};
  return {static_cast<grpc::StatusCode>(error.code()), error.to_wire()};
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

// Sorted by tenant, as a single sidecar's are.
template <typename Items, typename Key>
void merge(Items& into, const Items& more, Key tenant_of) {
  into.MergeFrom(more);
  std::stable_sort(into.pointer_begin(), into.pointer_end(),
                   [&](const auto* one, const auto* other) {
                     return std::invoke(tenant_of, *one) < std::invoke(tenant_of, *other);
                   });
}

// gRPC's four shapes of call.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types.
#define UNARY(Name, In, Out, operation)                                       \
  grpc::Status Name(Context* call, const v1::In* in, v1::Out* out) override { \
    return answer(#Name, call, into(out, control::operation), *in, *out);     \
  }
#define CLIENT_STREAM(Name, In, Out, operation)                                             \
  grpc::Status Name(Context* call, grpc::ServerReader<v1::In>* in, v1::Out* out) override { \
    return answer(#Name, call, into(out, control::operation), *in, *out);                   \
  }
#define SERVER_STREAM(Name, In, Out, operation)                                                   \
  grpc::Status Name(Context* call, const v1::In* in, grpc::ServerWriter<v1::Out>* out) override { \
    return answer(#Name, call, control::operation, *in, *out);                                    \
  }
#define BIDI(Name, In, Out, operation)                                       \
  grpc::Status Name(Context* call, Stream<v1::Out, v1::In>* both) override { \
    return answer(#Name, call, control::operation, *both, *both);            \
  }
// NOLINTEND(bugprone-macro-parentheses)

class Service final : public v1::Sidecar::Service {
 public:
  using Context = grpc::ServerContext;
  template <typename Out, typename In>
  using Stream = grpc::ServerReaderWriter<Out, In>;

  Service(control::Parts& parts, Channels& channels, const Dialer& dialer, Audience audience)
      : parts_(parts), channels_(channels), dialer_(dialer), audience_(audience) {}

  UNARY(CreateBranch, CreateBranchRequest, BranchInfo, create_branch)
  BIDI(HoldTemporaryBranch, CreateBranchRequest, BranchInfo, hold_temporary_branch)
  UNARY(PublishBranch, PublishBranchRequest, BranchInfo, publish_branch)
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
  UNARY(GetSequenceRange, GetSequenceRangeRequest, SequenceRange, get_sequence_range)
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
  UNARY(GetActivity, GetActivityRequest, GetActivityResponse, get_activity)
  UNARY(OpenConsole, OpenConsoleRequest, OpenConsoleResponse, open_console)
  UNARY(CreateToken, CreateTokenRequest, TokenInfo, create_token)
  UNARY(ListTokens, ListTokensRequest, ListTokensResponse, list_tokens)
  UNARY(RevokeToken, RevokeTokenRequest, Done, revoke_token)
  UNARY(Claim, ClaimRequest, ClaimResponse, claim)
  UNARY(BeginEpoch, BeginEpochRequest, BeginEpochResponse, begin_epoch)
  BIDI(AppendWal, AppendWalRequest, AppendWalResponse, append_wal)
  SERVER_STREAM(ReadWal, ReadWalRequest, WalChunk, read_wal)
  BIDI(Replicate, ReplicateRequest, ReplicateResponse, replicate)
  BIDI(GetPage, GetPageRequest, GetPageResponse, get_page)
  UNARY(LocatePages, LocatePagesRequest, LocatePagesResponse, locate_pages)
  SERVER_STREAM(ListRelations, ListRelationsRequest, ListRelationsResponse, list_relations)
  CLIENT_STREAM(PutSkeleton, PutSkeletonRequest, PutSkeletonResponse, put_skeleton)
  SERVER_STREAM(GetSkeleton, GetSkeletonRequest, SkeletonPieces, get_skeleton)
  UNARY(FindPrimary, FindPrimaryRequest, FindPrimaryResponse, find_primary)
  UNARY(GetGroup, GetGroupRequest, GroupStatus, get_group)
  UNARY(SwitchOver, SwitchOverRequest, SwitchOverResponse, switch_over)
  UNARY(DrainMember, MemberRequest, Done, drain_member)
  UNARY(RemoveMember, MemberRequest, Done, remove_member)

  grpc::Status OpenChannel(Context* call,
                           Stream<v1::OpenChannelResponse, v1::OpenChannelRequest>* both) override {
    return answer("OpenChannel", call, std::bind_front(&Channels::open, &channels_), *both, *both);
  }

  // In a group, these four may need every member.
  grpc::Status ListTenants(Context* call, const v1::ListTenantsRequest* in,
                           v1::ListTenantsResponse* out) override {
    return guard("ListTenants", call, [&](const control::Caller& caller) {
      *out = control::list_tenants(caller, *in);
      ask_others<v1::ListTenantsResponse>(caller, "ListTenants", call, *in, [&](const auto& more) {
        merge(*out->mutable_tenants(), more.tenants(), &v1::TenantInfo::name);
      });
      if (metadata_of(*call, kOnBehalfKey).empty())
        merge(*out->mutable_tenants(), control::unserved_tenants(caller, *out).tenants(),
              &v1::TenantInfo::name);
    });
  }

  grpc::Status ListBranches(Context* call, const v1::ListBranchesRequest* in,
                            grpc::ServerWriter<v1::BranchInfo>* out) override {
    const auto list = [&](const control::Caller& caller, const auto& request, const auto& send) {
      control::list_branches(caller, request, send);
      if (in->tenant().empty()) ask_others<v1::BranchInfo>(caller, "ListBranches", call, *in, send);
    };
    return answer("ListBranches", call, list, *in, *out);
  }

  grpc::Status GetStatus(Context* call, const v1::GetStatusRequest* in,
                         v1::GetStatusResponse* out) override {
    const auto describe = [&](const control::Caller& caller, const auto& request) {
      *out = control::get_status(caller, request);
      if (in->has_branch()) return;
      ask_others<v1::GetStatusResponse>(caller, "GetStatus", call, *in, [&](const auto& more) {
        merge(*out->mutable_branches(), more.branches(), &v1::BranchStatus::tenant);
        out->mutable_servers()->MergeFrom(more.servers());
      });
    };
    return answer("GetStatus", call, describe, *in, *out);
  }

  // An import that has yet to end may be on any member.
  grpc::Status Release(Context* call, const v1::ReleaseRequest* in, v1::Done* out) override {
    const auto release = [&](const control::Caller& caller, const auto& request) {
      control::release(caller, request);
      if (!parts_.registry.serves(in->tenant()))
        ask_others<v1::Done>(caller, "Release", call, *in, [](const auto&) {});
    };
    return answer("Release", call, release, *in, *out);
  }

 private:
  // Finds out who calls, and turns what `work` throws into the call's status.
  grpc::Status guard(const char* method, Context* call,
                     absl::FunctionRef<void(const control::Caller&)> work) {
    try {
      work(control::Caller(
          parts_, authenticate(parts_, audience_, method, *call),
          [call] { return call->IsCancelled(); }, [call] { call->TryCancel(); },
          !metadata_of(*call, kOnBehalfKey).empty()));
      return grpc::Status::OK;
    } catch (const Error& error) {
      return status_of(error);
    } catch (const std::exception& error) {
      return status_of(Error(Code::kInternal, "{}", error.what()));
    }
  }

  // Runs the operation, or has the tenant's primary do so. `in` and `out` are each a message or a
  // stream.
  template <typename Operation, typename In, typename Out>
  grpc::Status answer(const char* method, Context* call, const Operation& operation, In& in,
                      Out& out) {
    return guard(method, call, [&](const control::Caller& caller) {
      Requests requests(in);
      Responses responses(out);
      if (parts_.group != nullptr && requests.peek() &&
          Forwarder(caller, dialer_, *call, method)
              .pass_on({requests.first, [&] { return requests.read_next(); }, responses.next,
                        [&](const auto&) { responses.send(); }}))
        return;
      if constexpr (Responses<Out>::kIsStream) {
        operation(caller, requests.all(), sink(&out));
      } else {
        operation(caller, requests.all());
      }
    });
  }

  template <typename Response>
  void ask_others(const control::Caller& caller, const char* method, Context* call,
                  const Forwarder::Message& request, const control::Sink<Response>& send) {
    if (parts_.group == nullptr) return;
    Response response;
    Forwarder(caller, dialer_, *call, method).ask_others(request, response, [&](const auto&) {
      send(response);
    });
  }

  control::Parts& parts_;
  Channels& channels_;
  const Dialer& dialer_;
  Audience audience_;
};

#undef UNARY
#undef CLIENT_STREAM
#undef SERVER_STREAM
#undef BIDI

}  // namespace

std::unique_ptr<grpc::Service> make_service(control::Parts& parts, Channels& channels,
                                            const Dialer& dialer, Audience audience) {
  return std::make_unique<Service>(parts, channels, dialer, audience);
}

}  // namespace varve::api
