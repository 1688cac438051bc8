// Sets the router up from the settings.
#pragma once

#include "sidecar/api/http/server.h"
#include "sidecar/daemon/config.h"
#include "sidecar/router/router.h"

namespace varve::daemon {

control::RouterAddress router_address(const Config& config);
compute::ServerLimits server_limits(const Config& config);
// Null if it is on loopback, and has no certificate. Elsewhere it makes its own.
io::TlsContext router_tls(const fs::path& home, const Config& config);
// Null without router.listen.
std::unique_ptr<router::Router> start_router(const control::Parts& parts, const Config& config);

api::HttpOptions http_options(const fs::path& home, const Config& config,
                              const std::vector<std::string>& overrides);
// Null on loopback.
io::TlsContext http_tls(const fs::path& home, const Config& config);

}  // namespace varve::daemon
