// Prometheus's /metrics. docs/tenants.md lists them.
#pragma once

#include <memory>
#include <string>

#include "sidecar/tenant/registry.h"

namespace varve::service {

// Serves them on HOST:PORT for as long as the result lives.
std::shared_ptr<void> serve_metrics(const tenant::Registry& registry, const std::string& address);

}  // namespace varve::service
