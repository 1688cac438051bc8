#include "sidecar/daemon/membership.h"

#include "common/address.h"
#include "sidecar/compute/servers.h"
#include "sidecar/router/backend.h"

namespace varve::daemon {
namespace {

group::MemberRecord describe_member(const Config& config, group::Identity& identity) {
  group::MemberRecord record;
  record.set_address(config.member_advertised.empty() ? config.tcp_address
                                                      : config.member_advertised);
  record.set_certificate(identity.certificate());
  if (auto router = HostAndPort::parse(config.router_address)) {
    if (router->is_every_address())
      router->host = HostAndPort::parse(record.address()).value().host;
    record.set_router(router->for_url());
    record.set_advertised_router(config.router_advertised.empty() ? record.router()
                                                                  : config.router_advertised);
  }
  return record;
}

std::vector<std::string> awake_branches(const compute::Supervisor& supervisor) {
  std::vector<std::string> refs;
  for (const compute::Supervisor::Listing& each : supervisor.list()) {
    if (each.past == Lsn{}) refs.push_back(each.ref.text());
  }
  return refs;
}

bool has_server(const BranchRef& ref) {
  const auto server = compute::find_server(ref);
  return server && server->ready;
}

void stop_servers(compute::Supervisor& supervisor, const BranchRef& ref, bool interrupts) {
  if (!ref.branch.empty()) {
    supervisor.pause(ref, interrupts);
    return;
  }
  supervisor.release_tenant(ref.tenant);
  for (const compute::Supervisor::Listing& each : supervisor.list()) {
    if (interrupts && (ref.tenant.empty() || each.ref.tenant == ref.tenant))
      supervisor.pause(each.ref, true);
  }
}

void cancel_query(const std::string& packet) {
  const auto opening = router::Opening::parse(std::string_view(packet).substr(4));
  if (opening.kind == router::Opening::Kind::kCancel)
    router::forward_cancel(packet, static_cast<pid_t>(opening.backend_pid));
}

}  // namespace

std::unique_ptr<group::Group> make_group(control::Parts& parts, const Config& config) {
  if (config.etcd_urls.empty()) return nullptr;
  const fs::path certificate = parts.home / config.tls_certificate;
  const fs::path key = parts.home / config.tls_key;
  const auto identity = std::make_shared<group::Identity>(certificate, key);
  parts.key.secret();  // So that there is one to share.
  auto made = std::make_unique<group::Group>(
      parts.registry, parts.followers, parts.ownership,
      group::Options{
          .name = config.member_name,
          .etcd_urls = config.etcd_urls,
          .etcd_tls = {config.etcd_ca.empty() ? "" : parts.home / config.etcd_ca, certificate, key},
          .describe_self = [&config, identity] { return describe_member(config, *identity); },
          .identity = identity,
          .own_tokens = [&] { return parts.tokens.list(); },
          .set_tokens = [&](const TokenList& list) { parts.tokens.replace(list); },
          .share_revocations = [&] { parts.tokens.share_revocations(); },
          .awake_branches = [&] { return awake_branches(parts.supervisor); },
          .has_server = has_server,
          .stop_servers = std::bind_front(stop_servers, std::ref(parts.supervisor)),
          .cancel_query = cancel_query,
          .remove_servers = compute::forget_branch,
          .answer_http = [&](const std::string& request) { return parts.answer_http(request); }});
  parts.group = made.get();
  parts.tokens.share_through(std::bind_front(&group::Group::set_token, made.get()));
  if (!config.router_address.empty())
    parts.router.host_and_port = describe_member(config, *identity).advertised_router();
  return made;
}

}  // namespace varve::daemon
