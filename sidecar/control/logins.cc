#include "sidecar/control/logins.h"

namespace varve::control {

const BranchRecord::Login* find_login(const BranchRecord& branch, const std::string& role) {
  const auto found = std::ranges::find(branch.logins(), role, &BranchRecord::Login::role);
  return found == branch.logins().end() ? nullptr : &*found;
}

bool is_revoked(const Tokens& tokens, const BranchRecord::Login& login) {
  return std::ranges::any_of(login.token_ids(), [&](const std::string& id) {
    return std::ranges::count(tokens.list(), id, &TokenRecord::id) == 0;
  });
}

std::string password_of(const compute::SigningKey& key, const Route& route,
                        const BranchRecord& branch, const BranchRecord::Login& login) {
  // After a reset, the same LSN is another moment.
  return key.sign_for(route.ref.tenant,
                      {"password", login.nonce(),
                       route.past ? fmt::format("{} {}", branch.id(), *route.past) : ""});
}

BranchRecord find_branch(const Parts& parts, const BranchRef& ref) {
  if (parts.group != nullptr) return parts.group->describe_branch(ref);
  return parts.registry.find(ref.tenant)->record_named(ref.branch);
}

void make_role(const compute::RunningServer& server, const std::string& role) {
  const compute::Connection connection(server, std::chrono::minutes(1));
  const std::string can_log_in = connection.value(
      "SELECT rolcanlogin FROM pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=) $1",
      {role});
  if (can_log_in == "t") return;
  // Another connection may be doing the same.
  connection.query("DO " +
                   connection.quote_value(fmt::format(
                       "BEGIN {} ROLE {} LOGIN; EXCEPTION WHEN duplicate_object OR "
                       "unique_violation THEN END",
                       can_log_in.empty() ? "CREATE" : "ALTER", connection.quote_name(role))));
}

compute::Supervisor::Hold wake_with_roles(const Parts& parts, const BranchRef& ref) {
  // This member may have been out of reach when the branch's first guest came.
  if (parts.group != nullptr && compute::has_network(ref) &&
      !find_branch(parts, ref).guests().empty())
    parts.supervisor.pause(ref, true);
  auto server = parts.supervisor.wake(ref);
  const BranchRecord branch = find_branch(parts, ref);
  for (const BranchRecord::Login& login : branch.logins()) {
    if (!login.opens_head() || login.is_made()) continue;
    make_role(*server, login.role());
    if (!parts.registry.serves(ref.tenant)) continue;
    parts.registry.find(ref.tenant)->edit(ref.branch, [&](BranchRecord& record) {
      for (BranchRecord::Login& each : *record.mutable_logins()) {
        if (record.id() == branch.id() && each.role() == login.role()) each.set_is_made(true);
      }
    });
  }
  return server;
}

}  // namespace varve::control
