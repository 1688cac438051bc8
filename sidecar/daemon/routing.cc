#include "sidecar/daemon/routing.h"

#include "common/address.h"
#include "sidecar/compute/certificate.h"
#include "sidecar/compute/confinement.h"
#include "sidecar/io/logging.h"

namespace varve::daemon {

control::RouterAddress router_address(const Config& config) {
  const auto own = HostAndPort::parse(config.router_address);
  if (!own) return {};
  return {HostAndPort::parse(config.router_advertised).value_or(*own).for_url(),
          !is_loopback(own->host)};
}

compute::ServerLimits server_limits(const Config& config) {
  return {config.router_idle_timeout, config.router_max_servers, config.router_memory_bytes};
}

io::TlsContext router_tls(const fs::path& home, const Config& config) {
  if (!config.tls_certificate.empty())
    return router::load_router_tls(home / config.tls_certificate, home / config.tls_key);
  if (!router_address(config).needs_tls) return nullptr;
  const fs::path own = home / "router.pem";
  compute::make_certificate_if_missing(own);
  return router::load_router_tls(own, own);
}

std::unique_ptr<router::Router> start_router(const control::Parts& parts, const Config& config) {
  if (config.router_address.empty()) return nullptr;
  if (const std::string& problem = compute::confinement_problem(); !problem.empty()) {
    log::warn(
        "the router's servers will run with the sidecar's privileges, and none for guests: {}",
        problem);
  }
  return std::make_unique<router::Router>(parts, io::listen_on_port(config.router_address),
                                          router_tls(parts.home, config));
}

}  // namespace varve::daemon
