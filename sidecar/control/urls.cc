// The operations that need the router.
#include <absl/strings/str_join.h>

#include "common/route.h"
#include "proto/convert.h"
#include "sidecar/branch/points.h"
#include "sidecar/control/logins.h"
#include "sidecar/control/operations.h"
#include "sidecar/remote/http.h"

namespace varve::control {
namespace {

constexpr int kMostLogins = 100;
constexpr size_t kLongestSqlName = 63;

void require_router(const Caller& caller) {
  if (!caller.parts().router.host_and_port.empty()) return;
  throw Error(Code::kRefused, "this sidecar has no router")
      .with_hint("Set router.listen = \"127.0.0.1:6432\" in varve.toml, and restart it.");
}

std::string checked_name(const char* kind, const std::string& name) {
  if (name.size() <= kLongestSqlName && name.find('\0') == std::string::npos) return name;
  throw Error(Code::kInvalid, "the name of a {} is at most {} bytes, and none is zero", kind,
              kLongestSqlName);
}

std::string checked_role(const std::string& role) {
  if (role.starts_with("pg_") || role == "public" || role == "none")
    throw Error(Code::kInvalid, "PostgreSQL reserves the name \"{}\"", role);
  return role.empty() ? compute::user_name() : checked_name("role", role);
}

void add_login(const Caller& caller, BranchRecord& branch, const std::string& role, bool opens_head,
               bool is_renewed) {
  auto& logins = *branch.mutable_logins();
  auto login = std::ranges::find(logins, role, &BranchRecord::Login::role);
  if (login == logins.end()) {
    if (logins.size() == kMostLogins)
      throw Error(Code::kRefused, "at most {} roles of a branch have URLs", kMostLogins);
    logins.Add()->set_role(role);
    login = std::prev(logins.end());
  }
  if (login->nonce().empty() || is_renewed || is_revoked(caller.parts().tokens, *login)) {
    login->set_nonce(random_id());
    login->clear_token_ids();
  }
  if (caller.has_token() && std::ranges::count(login->token_ids(), caller.token_id()) == 0)
    login->add_token_ids(caller.token_id());
  if (!opens_head) return;
  login->set_opens_head(true);
  login->set_is_made(role == compute::user_name());
}

// A server that runs already was not confined for this guest.
void mark_as_guests(const Target& branch, const BranchRef& ref) {
  const std::string guest = branch.caller().guest_id();
  if (guest.empty() || std::ranges::count(branch->guests(), guest) > 0) return;
  const auto paused = branch.caller().parts().pause_server(ref, branch->guests().empty());
  const PlainFile lock = compute::lock_branch(ref);
  group::Group* const group = branch.caller().parts().group;
  if (group != nullptr && branch->guests().empty() && group->ask_for_server(ref))
    throw Error(Code::kRefused, "{} has a server on another member, which is not confined",
                ref.text());
  if (compute::find_server(ref) && !compute::is_supervised(ref))
    throw Error(Code::kRefused, "{} has a server that was started by hand, and is not confined",
                ref.text());
  branch.tenant().note_guest(*branch, guest);
}

// libpq tries one after another.
std::string router_hosts(const Parts& parts) {
  std::vector<std::string> hosts{parts.router.host_and_port};
  if (parts.group == nullptr) return hosts[0];
  for (const auto view = parts.group->reading().view; const auto& [name, member] : view->members) {
    const std::string& host = member.record.advertised_router();
    if (!host.empty() && std::ranges::count(hosts, host) == 0) hosts.push_back(host);
  }
  return absl::StrJoin(hosts, ",");
}

}  // namespace

v1::GetUrlResponse get_url(const Caller& caller, const v1::GetUrlRequest& request) {
  const Target branch(caller, request.branch());
  require_router(caller);
  require_confinement_of_guests(branch);
  const std::string role = checked_role(request.role());
  const std::string database =
      request.database().empty() ? "postgres" : checked_name("database", request.database());
  Route route{{branch.tenant().name(), branch_name(request.branch())}};
  if (request.has_point()) {
    route.past =
        branch::fork_at(*branch, proto::get_point(request.point()), caller.cancelled()).end;
  } else {
    branch->acceptor().require_own_writer(
        "have a URL", fmt::format("Make a branch of it, or ask for {}@now.", route.ref.text()));
    mark_as_guests(branch, route.ref);
  }
  const BranchRecord record = branch.tenant().edit(route.ref.branch, [&](BranchRecord& edited) {
    add_login(caller, edited, role, !route.past, request.new_password());
  });
  const BranchRecord::Login& login = *find_login(record, role);
  // On another member, a server makes the role at its first login.
  group::Group* const group = caller.parts().group;
  if (!route.past && !login.is_made() && (group == nullptr || !group->find_server(route.ref)))
    wake_with_roles(caller.parts(), route.ref);

  const RouterAddress& router = caller.parts().router;
  v1::GetUrlResponse response;
  response.set_url(fmt::format(
      "postgresql://{}:{}@{}/{}{}{}", remote::url_encoded(role),
      password_of(caller.parts().key, route, record, login), router_hosts(caller.parts()),
      route.prefix(), remote::url_encoded(database), router.needs_tls ? "?sslmode=require" : ""));
  return response;
}

void wake_server(const Caller& caller, const v1::WakeServerRequest& request) {
  caller.require_admin();
  require_router(caller);
  wake_with_roles(caller.parts(), {request.branch().tenant(), branch_name(request.branch())});
}

}  // namespace varve::control
