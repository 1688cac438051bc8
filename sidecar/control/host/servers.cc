// Reaching a branch's server, whoever starts it.
#include "sidecar/compute/servers.h"

#include "common/home.h"
#include "sidecar/compute/start.h"
#include "sidecar/control/host/operations.h"

namespace varve::control::host {

bool has_router(const Client& client, const BranchRef& ref) {
  return client.call(&Client::Stub::GetStatus, request_for<v1::GetStatusRequest>(ref)).has_router();
}

namespace {

bool has_router_here(const Client& client, const BranchRef& ref) {
  return client.address() == home_directory() / kSocketName && has_router(client, ref) &&
         client.call(&Client::Stub::FindPrimary, request_for<v1::FindPrimaryRequest>(ref))
             .is_here();
}

}  // namespace

compute::RunningServer ensure_server(const Client& client, const BranchRef& ref) {
  if (has_router_here(client, ref)) {
    client.call(&Client::Stub::WakeServer, request_for<v1::WakeServerRequest>(ref));
  } else {
    compute::start_server(client, ref, {.only_if_stopped = true});
  }
  return compute::require_server(ref);
}

std::string router_url(const Client& client, const Moment& moment, const UrlOptions& options) {
  auto request = request_for<v1::GetUrlRequest>(moment.ref);
  if (moment.point) proto::set_point(*request.mutable_point(), *moment.point);
  request.set_role(options.role);
  request.set_database(options.database);
  request.set_new_password(options.renews_password);
  return client.call(&Client::Stub::GetUrl, request).url();
}

std::string find_url(const Client& client, const Moment& moment, const UrlOptions& options) {
  if (moment.point || !options.role.empty() || options.renews_password)
    return router_url(client, moment, options);
  const BranchRef& ref = moment.ref;
  const bool is_by_hand = options.of_replica
                              ? compute::ComputeDirectory::of_replica(ref).server().has_value()
                              : compute::find_server(ref) && !compute::is_supervised(ref);
  // That also finds a name that is misspelt.
  if (!is_by_hand && has_router(client, ref) && !options.of_replica)
    return router_url(client, moment, options);
  return compute::require_server(ref, options.of_replica)
      .url(options.database.empty() ? "postgres" : options.database);
}

}  // namespace varve::control::host
