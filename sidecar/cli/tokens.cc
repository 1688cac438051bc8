#include <absl/strings/str_split.h>

#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

std::string scope_text(const v1::TokenInfo& token) {
  if (token.admin()) return "(admin)";
  return token.branch().empty() ? token.tenant() : token.tenant() + '/' + token.branch();
}

}  // namespace

void create_token(const std::string& scope, const std::string& note) {
  v1::CreateTokenRequest request;
  request.set_admin(scope.empty());
  request.set_note(note);
  if (!scope.empty()) request.set_tenant(BranchRef::parse(scope).tenant);
  if (scope.find('/') != std::string::npos) request.set_branch(BranchRef::parse(scope).branch);
  const v1::TokenInfo made = Client().call(&Client::Stub::CreateToken, request);
  fmt::print("{}\n", made.token());
  fmt::print(stderr, "Made token {} for {}. It cannot be shown again.\n", made.id(),
             scope_text(made));
}

void list_tokens(bool json) {
  const auto response = Client().call(&Client::Stub::ListTokens, v1::ListTokensRequest());
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows{{"ID", "SCOPE", "CREATED", "NOTE"}};
  for (const v1::TokenInfo& token : response.tokens()) {
    list.push_back(to_json(token));
    rows.push_back({token.id(), scope_text(token), short_time(time_from_us(token.created_us())),
                    printable(token.note())});
  }
  if (json) return fmt::print("{}\n", dump(list));
  print_table(rows);
}

void revoke_token(const std::string& id) {
  const std::vector<std::string> parts = absl::StrSplit(id, '_');
  v1::RevokeTokenRequest request;
  request.set_id(parts.size() == 3 ? parts[1] : id);
  Client().call(&Client::Stub::RevokeToken, request);
}

}  // namespace varve::cli
