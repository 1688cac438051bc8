// The calls that give out tokens and take them back.
#include "sidecar/service/call.h"
#include "sidecar/service/service.h"

namespace varve::service {
namespace {

constexpr size_t kMaxNoteBytes = 200;

v1::TokenInfo describe_token(const tenant::TokenRecord& record) {
  v1::TokenInfo info;
  info.set_id(record.id());
  info.set_tenant(record.tenant());
  info.set_branch(record.branch());
  info.set_admin(record.tenant().empty());
  info.set_note(record.note());
  info.set_created_us(record.created_us());
  return info;
}

}  // namespace

grpc::Status Service::CreateToken(Context* context, const v1::CreateTokenRequest* request,
                                  v1::TokenInfo* response) {
  return answer(context, [&](const Caller& caller) {
    caller.require_admin();
    if (request->admin() != request->tenant().empty() ||
        (request->admin() && !request->branch().empty())) {
      throw Error(Code::kInvalid,
                  "a token is either for a tenant or a branch, or for an administrator");
    }
    if (request->note().size() > kMaxNoteBytes)
      throw Error(Code::kInvalid, "a token's note is at most {} bytes", kMaxNoteBytes);
    tenant::TokenRecord record;
    record.set_note(request->note());
    if (!request->admin()) {
      const auto tenant = caller.tenant(request->tenant());
      if (!request->branch().empty()) tenant->branch(request->branch());
      record.set_tenant(tenant->name());
      record.set_system_identifier(tenant->cluster().system_identifier);
      record.set_branch(request->branch());
    }
    const std::string token = parts_.tokens.create(record);
    *response = describe_token(record);
    response->set_token(token);
  });
}

grpc::Status Service::ListTokens(Context* context, const v1::ListTokensRequest*,
                                 v1::ListTokensResponse* response) {
  return answer(context, [&](const Caller& caller) {
    caller.require_admin();
    for (const auto& record : parts_.tokens.list())
      *response->add_tokens() = describe_token(record);
  });
}

grpc::Status Service::RevokeToken(Context* context, const v1::RevokeTokenRequest* request,
                                  v1::Done*) {
  return answer(context, [&](const Caller& caller) {
    caller.require_admin();
    if (parts_.tokens.revoke_if([&](const auto& record) { return record.id() == request->id(); }))
      return;
    throw Error(Code::kNotFound, "there is no token with that id")
        .with_hint("\"varve token list\" shows them.");
  });
}

}  // namespace varve::service
