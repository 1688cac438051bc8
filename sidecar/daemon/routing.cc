#include "sidecar/daemon/routing.h"

#include "common/address.h"
#include "sidecar/compute/certificate.h"
#include "sidecar/compute/confinement.h"
#include "sidecar/io/logging.h"

namespace varve::daemon {
namespace {

constexpr const char* kOwnCertificate = "router.pem";

}  // namespace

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
  const fs::path own = home / kOwnCertificate;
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

api::HttpOptions http_options(const fs::path& home, const Config& config,
                              const std::vector<std::string>& overrides) {
  return {config.http_address, config.http_advertised, http_tls(home, config), overrides};
}

io::TlsContext http_tls(const fs::path& home, const Config& config) {
  const auto own = HostAndPort::parse(config.http_address);
  if (!own || is_loopback(own->host)) return nullptr;
  if (!config.tls_certificate.empty())
    return io::load_tls_files(home / config.tls_certificate, home / config.tls_key);
  compute::make_certificate_if_missing(home / kOwnCertificate);
  return io::load_tls_files(home / kOwnCertificate, home / kOwnCertificate);
}

}  // namespace varve::daemon
