// The operations that give out tokens and take them back.
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

constexpr size_t kMaxNoteBytes = 200;

v1::TokenInfo describe_token(const TokenRecord& record) {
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

v1::TokenInfo create_token(const Caller& caller, const v1::CreateTokenRequest& request) {
  caller.require_admin();
  if (request.admin() != request.tenant().empty() ||
      (request.admin() && !request.branch().empty())) {
    throw Error(Code::kInvalid,
                "a token is either for a tenant or a branch, or for an administrator");
  }
  if (request.note().size() > kMaxNoteBytes)
    throw Error(Code::kInvalid, "a token's note is at most {} bytes", kMaxNoteBytes);
  TokenRecord record;
  record.set_note(request.note());
  if (!request.admin()) {
    const auto tenant = caller.tenant(request.tenant());
    if (!request.branch().empty()) tenant->branch(request.branch());
    record.set_tenant(tenant->name());
    record.set_system_identifier(tenant->cluster().system_identifier);
    record.set_branch(request.branch());
  }
  const std::string token = caller.parts().tokens.create(record);
  v1::TokenInfo response = describe_token(record);
  response.set_token(token);
  return response;
}

v1::OpenConsoleResponse open_console(const Caller& caller, const v1::OpenConsoleRequest&) {
  v1::OpenConsoleResponse response;
  response.set_url(caller.parts().console_link(caller.grant()));
  return response;
}

void require_revocable(const Parts& parts, const BranchRef& ref) {
  const auto is_its = [&](const TokenRecord& token) {
    return token.tenant() == ref.tenant && token.branch() == ref.branch;
  };
  if (parts.group != nullptr && std::ranges::any_of(parts.tokens.list(), is_its))
    parts.group->require_etcd();
}

v1::ListTokensResponse list_tokens(const Caller& caller, const v1::ListTokensRequest&) {
  v1::ListTokensResponse response;
  caller.require_admin();
  for (const auto& record : caller.parts().tokens.list())
    *response.add_tokens() = describe_token(record);
  return response;
}

void revoke_token(const Caller& caller, const v1::RevokeTokenRequest& request) {
  caller.require_admin();
  if (caller.parts().tokens.revoke_if(
          [&](const auto& record) { return record.id() == request.id(); }))
    return;
  throw Error(Code::kNotFound, "there is no token with that id")
      .with_hint("\"varve token list\" shows them.");
}

}  // namespace varve::control
